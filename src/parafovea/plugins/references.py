"""The text form of a plug-in reference."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def is_plugin(reference: str) -> bool:
    return ":" in reference


def get_short_name(reference: str) -> str:
    """Drop the directories, which mean nothing to the reader of a report."""
    return Path(reference).name


def format_call(reference: str, params: Mapping[str, Any]) -> str:
    """Format a function and its arguments for the Methods section."""
    arguments = ", ".join(f"{key} = {value!r}" for key, value in params.items())
    name = get_short_name(reference) if is_plugin(reference) else reference
    return f"{name} ({arguments})" if params else name
