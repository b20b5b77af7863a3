"""A system's test images, with the properties that experiments can query."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parafovea import plugins
from parafovea.compute.runtime import Runtime
from parafovea.compute.seeding import seed_generators
from parafovea.data.batches import ImageSet, Indices, split_into_batches
from parafovea.data.manifest import Manifest
from parafovea.experiments.interface import Alteration, Batch, TestSet
from parafovea.experiments.registry import Experiment
from parafovea.stages.images import open_store
from parafovea.stages.render import build_study_context, build_study_renderer
from parafovea.stages.sources import SourceImageReader
from parafovea.study.model import Study
from parafovea.transforms.pixels import to_float_images


def load_stimulus_function(spec: Experiment) -> Callable[[Batch, tuple[Any, ...]], Any]:
    """Load the experiment's function, wrapped to take a batch and a tuple of its arguments."""
    seed_generators(0)  # a plug-in may draw random numbers on import
    function = partial(plugins.load_callable(spec.kind.function), **spec.params)
    return plugins.activate_plugin(spec.kind.function)(
        lambda batch, presentation: function(batch, *presentation)
    )


def open_test_set(study: Study, manifest: Manifest, rendering: str, runtime: Runtime) -> TestSet:
    store = open_store(study, rendering)
    rows = manifest.get_split_indices("test")

    @cache
    def compute_mean_colour() -> Tensor:
        calibration_rows = manifest.get_calibration_indices()
        total = sum(
            store.read(batch).sum((0, 1), np.int64).sum(0)
            for batch in split_into_batches(calibration_rows, 64)
        )
        mean = total / (255 * len(calibration_rows) * study.settings.image_size**2)
        return torch.tensor(mean, dtype=torch.float32, device=runtime.device).view(3, 1, 1)

    get_rerenderer = cache(lambda: _SourceRenderer(study, manifest, rendering, runtime))
    return TestSet(
        ImageSet(store, rows, runtime.device),
        manifest.labels[rows],
        compute_mean_colour,
        lambda positions, alter: get_rerenderer()(rows[positions], alter),
        study.settings.field_of_view,
    )


class _SourceRenderer:
    def __init__(self, study: Study, manifest: Manifest, rendering: str, runtime: Runtime) -> None:
        self.setup = build_study_context(study, runtime)
        self.render = build_study_renderer(study, rendering, self.setup)
        side = study.settings.image_size * self.setup.get_source_zoom(self.render.transform)
        # Every level starts from the same batch.
        self.read = lru_cache(maxsize=1)(
            SourceImageReader(study, manifest, rendering, side).read_rows
        )

    def __call__(self, rows: Indices, alter: Alteration) -> Tensor:
        sources = alter(to_float_images(self.read(tuple(rows.tolist())), self.setup.runtime.device))
        batch_size = self.setup.batch_size
        batches = zip(sources.split(batch_size), rows[::batch_size].tolist(), strict=True)
        return torch.cat(
            [self.render.render_sources(batch, first_row=row) for batch, row in batches]
        )
