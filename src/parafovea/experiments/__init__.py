"""Stimuli, and the evaluation of networks on them."""
