"""Fonts for the scripts that matplotlib's own font lacks, such as Chinese, Japanese and Korean."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.font_manager import FontEntry
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def _get_sort_key(font: FontEntry) -> tuple[bool | str, ...]:
    is_regular = font.style == "normal" and font.weight in (400, "normal")
    return not is_regular, "Sans" not in font.name, "Mono" in font.name, font.name


@cache
def _list_installed_fonts() -> list[FontEntry]:
    """Return the installed fonts, regular sans-serif faces first."""
    manager = font_manager.fontManager
    # matplotlib never looks again for fonts that were installed after its first start.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, NotImplementedError):  # as for bitmap fonts
            manager.addfont(path)
    # Last-resort fonts draw only placeholder boxes.
    fonts = [font for font in manager.ttflist if not font.name.startswith(("Last", "."))]
    return sorted(fonts, key=_get_sort_key)


@cache
def _read_charset(path: str) -> frozenset[str]:
    try:
        return frozenset(map(chr, FT2Font(path).get_charmap()))
    except OSError, RuntimeError:  # removed since matplotlib listed it
        return frozenset()


def _select_families(missing: set[str]) -> Iterable[str]:
    """Cover the `missing` characters with few families, so that a label has one style."""
    while missing:
        best = max(
            _list_installed_fonts(), key=lambda font: len(missing & _read_charset(font.fname))
        )
        if missing.isdisjoint(_read_charset(best.fname)):
            return
        yield best.name
        missing = missing - _read_charset(best.fname)


def add_fallback_fonts(artist: Artist) -> None:
    """Give the texts within `artist` any installed fonts that their characters need."""
    texts = artist.findobj(Text)
    characters = {character for text in texts for character in text.get_text() if character > "~"}
    default = font_manager.findfont(font_manager.FontProperties())
    if families := list(_select_families(characters - _read_charset(default))):
        for text in texts:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))
