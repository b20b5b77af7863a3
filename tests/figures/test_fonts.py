import io
import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from parafovea.figures import fonts


@pytest.fixture
def newly_installed_font(tmp_path, monkeypatch):
    """It draws 森 and も as triangles."""
    pen = TTGlyphPen(None)
    builder = FontBuilder(1000, isTTF=True)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "tree"], pen.glyph())
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, "森も"), "tree"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Trees", "styleName": "Regular", "psName": "Trees"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "trees.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "trees.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", font_manager.fontManager.ttflist[:])
    fonts._list_installed_fonts.cache_clear()
    yield
    fonts._list_installed_fonts.cache_clear()


def build_figure(name):
    figure = Figure(figsize=(2, 1))
    figure.subplots().set_xticks([0, 1], ["coast", name])
    fonts.add_fallback_fonts(figure)
    return figure


@pytest.mark.parametrize("file_format", ["png", "pdf"])
def test_japanese_names_get_a_font_that_has_them(newly_installed_font, file_format):
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each missing glyph
        build_figure("森も").savefig(io.BytesIO(), format=file_format)


def test_other_figures_keep_their_font(newly_installed_font):
    assert build_figure("forêt σ").axes[0].get_xticklabels()[1].get_fontfamily() == ["sans-serif"]
