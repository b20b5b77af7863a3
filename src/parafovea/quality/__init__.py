"""Full-reference image-quality metrics.

Each takes `reference` and `distorted`, (N, 3, H, W) in [0, 1], and returns (N,) scores.
"""
