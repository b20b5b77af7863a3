"""Rate-distortion matching: the strength at which a transform distorts as much as another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from parafovea.data.batches import Indices, split_into_batches
from parafovea.errors import ParafoveaError
from parafovea.matching.curve_search import CurveSolver
from parafovea.matching.metrics import MATCHING_METRICS, MatchingMetric, ScoreFunction
from parafovea.quality.registry import METRICS
from parafovea.transforms.geometry import CENTRE, Point
from parafovea.transforms.kinds import Adjustable
from parafovea.transforms.pixels import quantise_images, resize_images
from parafovea.transforms.rendering import RenderContext, Renderer
from parafovea.transforms.windows import Floats, Windows, evaluate_profile

MAX_RESIDUAL = 0.005
MAX_RESIDUAL_AT_DISCONTINUITY = 0.02
FACTOR_GRID = np.array([0, *2 ** np.arange(-3, 2.1, 0.5)])
CURVE_PIXELS = 2**18  # a learned metric measures its curve on about this many pixels
CACHE_PIXELS = 3 * 2**20  # inputs and their features are cached up to this many pixels


@dataclass(frozen=True)
class MatchingSample:
    """The images to match on, as (N, 3, H, W) floats for an array of indices."""

    image_count: int
    read_inputs: Callable[[Indices], Tensor]  # both distortions are measured against these
    read_targets: Callable[[Indices], Tensor]

    @classmethod
    def from_tensors(cls, inputs: Tensor, targets: Tensor) -> MatchingSample:
        return cls(len(inputs), lambda indices: inputs[indices], lambda indices: targets[indices])


@dataclass(frozen=True)
class MatchResult:
    """Arrays have one entry per region: the whole image, or each ring from the first."""

    setting: str
    regions: list[str]
    solution: Floats
    target: Floats
    matched: Floats
    overall_target: float
    overall_matched: float
    grid: Floats
    curves: Floats  # (regions, grid), with one value over the whole image
    curve_image_count: int
    values: list[float]  # passed to the transform's factory


@torch.no_grad()
def fit_transform(
    transform: Adjustable, setup: RenderContext, sample: MatchingSample, fixation: Point = CENTRE
) -> MatchResult:
    """Fit the strength at which `transform` matches the distortion of the sample's targets.

    The fixation is (x, y), in fractions of the image. Raise ParafoveaError unless exactly one
    strength in the transform's search range matches.
    """
    fitter = _StrengthFitter(transform, setup, sample, fixation)
    if not (transform.is_by_ring and fitter.metric.is_learned):
        grid = np.array(transform.build_search_grid(min(setup.shape), setup.field_of_view), float)
        return fitter.fit_setting(
            transform.fitted_key, grid, np.ndarray.tolist, transform.is_by_ring
        )
    # A metric without a map cannot separate rings, so fit one factor on the values from SSIM.
    ssim_transform = replace(transform, metric="ssim")
    ring_values = np.array(fit_transform(ssim_transform, setup, sample, fixation).values)
    return fitter.fit_setting(
        "factor", FACTOR_GRID, lambda factor: (factor * ring_values).round(4).tolist()
    )


def _average_over_image(scores: Floats) -> Floats:
    return np.array([scores.mean()])


class _StrengthFitter:
    def __init__(
        self, transform: Adjustable, setup: RenderContext, sample: MatchingSample, fixation: Point
    ) -> None:
        self.transform = transform
        self.setup = setup
        self.sample = sample
        self.fixation = fixation
        self.metric: MatchingMetric = MATCHING_METRICS[transform.metric]
        pixel_count = math.prod(setup.shape)
        indices = np.arange(sample.image_count)
        self.batches = self.curve_batches = split_into_batches(indices, 2 * setup.batch_size)
        self._free_cache_slots = CACHE_PIXELS // pixel_count
        if self.metric.is_learned:
            stride = math.ceil(sample.image_count / max(2, CURVE_PIXELS // pixel_count))
            batch_size = max(1, setup.batch_size // 2)
            self.curve_batches = split_into_batches(indices[::stride], batch_size)
            self.batches = self.curve_batches + split_into_batches(
                indices[indices % stride > 0], batch_size
            )
        self._batch_cache: dict[int, tuple[Tensor, ScoreFunction]] = {}

    def _prepare_batch(self, batch: Indices) -> tuple[Tensor, ScoreFunction]:
        if not (prepared := self._batch_cache.get(batch[0])):
            inputs = self.sample.read_inputs(batch)
            prepared = (
                inputs,
                self.metric.bind_reference(
                    quantise_images(resize_images(inputs, self.setup.shape))
                ),
            )
            if len(batch) <= self._free_cache_slots:
                self._batch_cache[batch[0]] = prepared
                self._free_cache_slots -= len(batch)
        return prepared

    def _compute_mean_scores(
        self, distort: Callable[[Tensor, Indices], Tensor], batches: list[Indices]
    ) -> Floats:
        total = torch.zeros((), dtype=torch.float64)
        for batch in batches:
            inputs, score = self._prepare_batch(batch)
            total = total + score(quantise_images(distort(inputs, batch))).sum(0).cpu().double()
        return np.asarray(total.numpy() / sum(map(len, batches)))

    def _score_values(
        self, transform: Adjustable, values: Sequence[float], batches: list[Indices]
    ) -> Floats:
        render = Renderer(transform, self.setup, values)
        return self._compute_mean_scores(
            lambda inputs, batch: render(inputs, self.fixation, int(batch[0])), batches
        )

    def _build_ring_averager(self, height: int, width: int) -> Callable[[Floats], Floats]:
        """Return a function from a (height, width) map, which may omit a border, to ring means."""
        shape = self.setup.shape
        scale = self.transform.window_scale
        assert scale
        top = (shape[0] - height) // 2
        left = (shape[1] - width) // 2
        windows = Windows(shape, scale, self.fixation, self.setup.field_of_view)
        ring_coordinates = windows.compute_ring_coordinates()[
            top : top + height, left : left + width
        ].ravel()
        inner = ring_coordinates.astype(np.int64)
        weight = evaluate_profile(ring_coordinates - inner)
        ring_count = inner.max() + 2

        def sum_by_ring(values: Floats) -> Floats:
            """Exclude the fovea. Each pixel contributes to two rings."""
            outer = np.bincount(inner + 1, (1 - weight) * values, ring_count)
            return np.asarray(np.bincount(inner, weight * values, ring_count) + outer)[1:]

        areas = sum_by_ring(np.ones_like(ring_coordinates))
        visible_rings = np.flatnonzero(areas >= 1)
        if not len(visible_rings):
            raise ParafoveaError("Nothing matches ring by ring, as the fovea fills the image.")
        # A ring that lies off the image, or where SSIM has no map, takes its neighbour's value.
        nonempty_rings = np.flatnonzero(areas)
        rings = nonempty_rings[np.searchsorted(nonempty_rings, range(visible_rings[-1] + 1))]
        return lambda scores: sum_by_ring(scores.ravel())[rings] / areas[rings]

    def fit_setting(
        self,
        setting: str,
        grid: Floats,
        to_values: Callable[[Floats], list[float]],
        by_ring: bool = False,
    ) -> MatchResult:
        transform = self.transform
        metric = self.metric
        score_targets = cache(
            lambda batch_count: self._compute_mean_scores(
                self._get_target, self.batches[:batch_count]
            )
        )
        target_map = score_targets(len(self.batches))
        average_by_region = (
            self._build_ring_averager(*target_map.shape) if by_ring else _average_over_image
        )
        curve_transform = transform.to_uniform() if by_ring else transform
        curve_points = (
            self._score_values(curve_transform, to_values(grid[[index]]), self.curve_batches)
            for index in range(len(grid))
        )
        curves = np.stack(list(map(average_by_region, curve_points)), axis=1)
        target = average_by_region(target_map)
        regions = [str(ring + 1) for ring in range(len(target))] if by_ring else ["all"]
        # The best initial estimate uses the target score of the images that the curves used.
        initial_target = average_by_region(score_targets(len(self.curve_batches)))
        score_unit = max(1.0, float(target_map.mean())) if metric.is_relative else 1.0
        solver = CurveSolver(grid, curves, metric.tolerance * score_unit, metric.perfect_score)
        label = METRICS[transform.metric].label
        solutions = (
            [] if by_ring else solver.find_crossings(initial_target[0], MAX_RESIDUAL * score_unit)
        )
        if len(solutions) > 1:
            raise ParafoveaError(
                f"More than one value of {setting} matches: {label} is {target[0]:.3f} near "
                f"{' and near '.join(f'{value:.3g}' for value in solutions)}. Give a range that "
                f"holds one of them, as in `fit: {{{setting}: [low, high]}}`."
            )

        def measure_scores(solution: Floats) -> Floats:
            return self._score_values(transform, to_values(solution), self.batches)

        solution, score_map = solver.find_best_values(
            initial_target, target, measure_scores, average_by_region
        )
        matched = average_by_region(score_map)
        worst_index = int(np.abs(matched - target).argmax())
        max_residual = MAX_RESIDUAL_AT_DISCONTINUITY if transform.is_discontinuous else MAX_RESIDUAL
        if abs(matched - target)[worst_index] > max_residual * score_unit:
            region = f"ring {regions[worst_index]}" if by_ring else "the image"
            raise ParafoveaError(
                f"No value of {setting} matches: the {label} to match is {target[worst_index]:.3f} "
                f"over {region}, and the nearest that values from {grid.min():g} to {grid.max():g} "
                f"reach is {matched[worst_index]:.3f}."
            )
        return MatchResult(
            setting=setting,
            regions=regions,
            solution=solution,
            target=target,
            matched=matched,
            overall_target=float(target_map.mean()),
            overall_matched=float(score_map.mean()),
            grid=grid,
            curves=curves,
            curve_image_count=sum(map(len, self.curve_batches)),
            values=to_values(solution),
        )

    def _get_target(self, inputs: Tensor, batch: Indices) -> Tensor:
        return self.sample.read_targets(batch)
