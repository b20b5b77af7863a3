"""Typed access to the tables, predictions and histories of a study."""
