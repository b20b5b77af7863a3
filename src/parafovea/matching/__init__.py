"""Fit one transform's strength to the distortion of another."""
