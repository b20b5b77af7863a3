"""Enumerated rendering options. This module has no heavy imports, so `--help` can use it."""

from enum import StrEnum


class Units(StrEnum):
    """The units of fixation coordinates."""

    FRACTION = "fraction"  # of the output's width and height
    OUTPUT_PX = "output_px"
    SOURCE_PX = "source_px"
    PX = "px"  # valid only if source and output have the same shape


class Origin(StrEnum):
    """The position of (0, 0) and the direction of the y axis. x always grows to the right."""

    TOP_LEFT = "top-left"
    BOTTOM_LEFT = "bottom-left"
    CENTRE_UP = "centre-up"
    CENTRE_DOWN = "centre-down"


class FitMode(StrEnum):
    """How a source is mapped onto an output of another aspect ratio."""

    CROP = "crop"
    PAD = "pad"
