"""Render one shard of the images."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from parafovea.analysis.results import StoredMatch
from parafovea.compute.prefetch import prefetch_map
from parafovea.compute.runtime import Runtime
from parafovea.data.batching import Batching
from parafovea.data.manifest import Manifest
from parafovea.data.store import create_image_dataset, get_shard_rows
from parafovea.io import hdf5
from parafovea.jobs import Artifact
from parafovea.jobs.images import FixationJob, RenderJob
from parafovea.jobs.sources import read_row_counts
from parafovea.progress import track_progress
from parafovea.stages.hardware import open_job_runtime
from parafovea.stages.image_reuse import ShardFiller
from parafovea.stages.images import get_thread_count, open_store
from parafovea.stages.sources import SourceImageReader
from parafovea.study.model import Study
from parafovea.transforms.geometry import CENTRE, OFF_CENTRE
from parafovea.transforms.pixels import to_float_images, to_uint8_pixels
from parafovea.transforms.rendering import RenderContext, Renderer

log = logging.getLogger(__name__)
type RowReader = Callable[[Any], NDArray[np.uint8]]


def render_shard(job: RenderJob) -> None:
    manifest = Manifest.read(job.study.paths.manifest_file)
    _render_shards(job, manifest, len(manifest.rows), [CENTRE])


def render_fixation_shard(job: FixationJob) -> None:
    manifest = Manifest.read(job.study.paths.manifest_file)
    _render_shards(job, manifest, len(manifest.get_split_indices("train")), OFF_CENTRE)


def build_study_context(study: Study, runtime: Runtime) -> RenderContext:
    settings = study.settings
    shape = (study.settings.image_size, study.settings.image_size)
    return RenderContext(shape, runtime, settings.codec, settings.field_of_view, settings.seed)


def _read_fitted_values(study: Study, rendering: str) -> list[float]:
    if not study.renderings[rendering].match_target:
        return []
    return StoredMatch.read(study.paths.get_match_file(rendering)).applied_values


def build_study_renderer(study: Study, rendering: str, context: RenderContext) -> Renderer:
    return Renderer(study.renderings[rendering], context, _read_fitted_values(study, rendering))


def build_input_reader(
    study: Study, manifest: Manifest, rendering: str, context: RenderContext
) -> RowReader:
    """Return a function from manifest rows to the (N, H, W, 3) inputs of `rendering`."""
    transform = study.get_transform(rendering)
    if transform.input_type == "reference":
        return open_store(study, study.reference_rendering).read
    side = study.settings.image_size * context.get_source_zoom(transform)
    return SourceImageReader(study, manifest, rendering, side).read_rows


def _copy_stored_images(
    shard: Artifact, rendering: str, images: h5py.Dataset, batching: Batching, manifest: Manifest
) -> set[int]:
    """Copy what stored shards have into `images`, and return the rows that are left."""
    study = shard.job.study
    filler = ShardFiller(shard, images, batching, _read_fitted_values(study, rendering))
    filler.copy_earlier_sizes()
    if study.renderings[rendering].is_per_image:
        filler.copy_other_selections(manifest)
    return filler.missing_rows


def _render_shards(
    job: RenderJob | FixationJob,
    manifest: Manifest,
    image_count: int,
    fixations: Sequence[tuple[float, float]],
) -> None:
    study = job.study
    image_size = job.study.settings.image_size
    rows = get_shard_rows(image_count, job.shard, study.settings.shards)
    transform = study.get_transform(job.rendering)
    view_count = len(fixations) if len(fixations) > 1 else None
    with open_job_runtime(study) as runtime, ExitStack() as stack:
        context = build_study_context(study, runtime)
        renderers = [build_study_renderer(study, name, context) for name in job.rendering_names]
        read_rows = build_input_reader(study, manifest, job.rendering, context)
        files = [
            stack.enter_context(hdf5.create_file(output.path, output.cache_key))
            for output in job.outputs
        ]
        stores = [create_image_dataset(file, rows, image_size, view_count) for file in files]
        batching = Batching(rows, context.batch_size, read_row_counts(study)[:-1])
        missing_rows = [
            _copy_stored_images(output, name, store, batching, manifest)
            for output, name, store in zip(job.outputs, job.rendering_names, stores, strict=True)
        ]

        rendered_rows = sorted(set().union(*missing_rows))
        log.info("%d of %d images are rendered.", len(rendered_rows), len(rows))
        batches = batching.build_batches(rendered_rows)
        prefetched = zip(batches, prefetch_map(read_rows, batches, get_thread_count()), strict=True)
        for batch, pixels in track_progress(prefetched, len(batches), "rendering"):
            inputs = to_float_images(pixels, runtime.device)
            for render, store, missing in zip(renderers, stores, missing_rows, strict=True):
                views = [
                    to_uint8_pixels(render(inputs, fixation, batch[0])) for fixation in fixations
                ]
                images = (torch.stack(views, 1) if view_count else views[0]).cpu().numpy()
                for row, image in zip(batch, images, strict=True):
                    if row in missing:
                        store[row - rows.start] = image

        codec_hashes = json.dumps(context.codec.hash_weights()) if transform.needs_codec else None
        for file in files:
            file.attrs["runtime"] = runtime.describe()
            file.attrs["fixations"] = fixations
            if codec_hashes:
                file.attrs["codec_sha256"] = codec_hashes
