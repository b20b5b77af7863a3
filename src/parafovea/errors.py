"""The exception that is shown to users without a traceback, and parts of error messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class ParafoveaError(ValueError):
    """An error that the user can correct; the message says how."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the `choices` closest to `word`, or "" if none is close."""
    matches = get_close_matches(word, list(choices), n=3)
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""


def format_choice_error(value: object, choices: Iterable[object]) -> str:
    """Return the message for a `value` that is not among `choices`."""
    names = [str(choice) for choice in choices]
    return f"{str(value)!r} is not one of {', '.join(names)}.{format_suggestion(str(value), names)}"


def format_bullet_list(lines: Iterable[str], max_count: int = 200) -> str:
    """Format `lines` as an indented list for a message, truncated to the maximum count."""
    lines = list(lines)
    if len(lines) > max_count:
        lines[max_count:] = [f"and {len(lines) - max_count} more"]
    return "".join(f"\n  - {line}" for line in lines)
