"""Readers of earlier storage formats. They never modify a result file."""
