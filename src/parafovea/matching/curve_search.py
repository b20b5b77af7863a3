"""Find where measured curves cross their targets, with few additional measurements."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from parafovea.transforms.windows import Floats

MAX_ITERATIONS = 16
PLATEAU_POINT_COUNT = 3  # this many grid points at the target make the solution ambiguous


@dataclass(frozen=True)
class CurveSolver:
    grid: Floats
    scores: Floats  # (regions, grid)
    tolerance: float  # absolute tolerance of a score
    perfect_score: float  # the score of an undistorted image

    def find_crossings(self, target: float, noise: float) -> list[float]:
        """Estimate where the first curve crosses `target`, ignoring deviations below `noise`."""
        residuals = self.scores[0] - target
        grid = self.grid
        if abs(target - self.perfect_score) <= noise:
            return []  # every imperceptible distortion matches, and the weakest is selected
        matching_indices = np.flatnonzero(np.abs(residuals) < self.tolerance)
        if len(matching_indices) >= PLATEAU_POINT_COUNT:
            return [grid[matching_indices[0]], grid[matching_indices[-1]]]
        significant_indices = np.flatnonzero(np.abs(residuals) > noise)
        return [
            grid[i] + (grid[j] - grid[i]) * residuals[i] / (residuals[i] - residuals[j])
            for i, j in pairwise(significant_indices)
            if residuals[i] * residuals[j] < 0
        ]

    def _invert_curves(self, losses: Floats) -> Floats:
        """Return for each region the parameter value at which its curve reaches its loss."""
        grid_step = float(np.abs(np.diff(self.grid)).min())
        values = []
        for target_loss, curve in zip(
            losses, np.abs(self.scores - self.perfect_score), strict=True
        ):
            # Make the curve monotonic by a running maximum, from the end with the lower loss.
            order = slice(None, None, 1 if curve[0] <= curve[-1] else -1)
            grid = self.grid[order]
            loss = np.maximum.accumulate(curve[order])
            # Small distortions vanish in rounding, and would match a perfect target too.
            is_perfect = target_loss < 1e-6
            values.append(
                grid[curve[order].argmin()] if is_perfect else np.interp(target_loss, loss, grid)
            )
        return np.array(values).round(max(4, 2 - math.floor(math.log10(grid_step))))

    def find_best_values(
        self,
        initial_target: Floats,
        target: Floats,
        measure: Callable[[Floats], Floats],
        average_by_region: Callable[[Floats], Floats],
    ) -> tuple[Floats, Floats]:
        """Return the best parameter value per region, and the scores that `measure` gave.

        Each iteration inverts the curves, then shifts their target by the residual. That also
        corrects for overlapping rings, and for curves that were measured on a subset of images.
        """
        adjusted_losses = np.abs(initial_target - self.perfect_score)
        target_losses = np.abs(target - self.perfect_score)
        gain = np.ones_like(target)
        previous_residual = np.zeros_like(target)
        attempts: dict[bytes, tuple[float, Floats, Floats]] = {}
        for _ in range(MAX_ITERATIONS):
            values = self._invert_curves(adjusted_losses)
            key = values.tobytes()
            scores = attempts[key][2] if key in attempts else measure(values)
            residual = np.abs(average_by_region(scores) - self.perfect_score) - target_losses
            attempts[key] = float(np.square(residual).sum()), values, scores
            if np.abs(residual).max() < self.tolerance:
                break
            # Halving the gain after an overshoot converges on the edge of a discontinuity.
            gain = np.where(residual * previous_residual < 0, gain / 2, gain)
            adjusted_losses = np.maximum(adjusted_losses - gain * residual, 0)
            previous_residual = residual
        return min(attempts.values(), key=lambda attempt: attempt[0])[1:]
