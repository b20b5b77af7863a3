"""The units of an experiment's x axis."""

AREA = "area"  # a fraction of the image
DEGREES = "degrees"
