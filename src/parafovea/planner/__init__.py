"""Decide which jobs must run, check that they may, and manage the stored artifacts."""
