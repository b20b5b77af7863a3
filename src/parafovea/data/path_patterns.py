"""The glob patterns of `dataset.include` and `dataset.exclude`."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence
from functools import cache


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """A pattern covers the contents of a directory. Without a slash it applies at any depth."""
    pattern = _normalize_path(pattern).replace("\\", "/")
    prefixes = [""] if "/" in pattern.rstrip("/") else ["", "*/"]
    pattern = pattern.removeprefix("./").strip("/").replace("**/", "*")
    globs = [prefix + pattern + suffix for prefix in prefixes for suffix in ("", "/*")]
    return re.compile("|".join(map(fnmatch.translate, globs)))


def matches_any(path: str, patterns: Sequence[str]) -> bool:
    return any(_compile_pattern(pattern).match(_normalize_path(path)) for pattern in patterns)
