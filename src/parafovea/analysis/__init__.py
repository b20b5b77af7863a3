"""Compute accuracies, measures, tests and verdicts from predictions. Never imports torch."""
