"""Batch rendering of image files as stimuli, for displays and gaze tables."""
