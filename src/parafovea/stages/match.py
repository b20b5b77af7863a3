"""Fit a transform's strength to the system that it matches, on the calibration images."""

import logging
from collections.abc import Callable

from torch import Tensor

from parafovea.data.batches import Indices
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.io import hdf5
from parafovea.jobs.images import MatchJob
from parafovea.matching.fit import MatchingSample, fit_transform
from parafovea.stages.hardware import open_job_runtime
from parafovea.stages.images import open_store
from parafovea.stages.render import RowReader, build_input_reader, build_study_context
from parafovea.transforms.pixels import to_float_images

log = logging.getLogger(__name__)


def fit_rendering(job: MatchJob) -> None:
    study = job.study
    transform = job.transform_config
    target = str(job.transform_config.match_target)
    manifest = Manifest.read(study.paths.manifest_file)
    rows = manifest.get_calibration_indices()
    with open_job_runtime(study) as runtime:

        def build_batch_reader(read_rows: RowReader) -> Callable[[Indices], Tensor]:
            return lambda positions: to_float_images(read_rows(rows[positions]), runtime.device)

        context = build_study_context(study, runtime)
        read_inputs = build_batch_reader(
            build_input_reader(study, manifest, job.rendering, context)
        )
        try:
            read_targets = build_batch_reader(open_store(study, target).read)
            fit = fit_transform(
                transform, context, MatchingSample(len(rows), read_inputs, read_targets)
            )
        except ParafoveaError as error:
            raise ParafoveaError(f"{job.rendering} cannot match {target}. {error}") from error
    scores = transform.metric, fit.overall_matched, fit.overall_target
    log.info("%s %s: %s %.4f for a target of %.4f", fit.setting, fit.solution, *scores)
    value_name = "sigma" if fit.setting == "sigma" else "value"
    with hdf5.create_file(job.output.path, job.output.cache_key) as file:
        file.attrs.update(
            setting=fit.setting, metric=transform.metric, curve_images=fit.curve_image_count
        )
        file.attrs.update(overall_target=fit.overall_target, overall_matched=fit.overall_matched)
        hdf5.add_strings(file, "ring", "ring", fit.regions)
        hdf5.add_dataset(file, value_name, "ring", fit.solution)
        hdf5.add_dataset(file, f"{transform.metric}_target", "ring", fit.target)
        hdf5.add_dataset(file, f"{transform.metric}_matched", "ring", fit.matched)
        hdf5.add_dataset(file, f"curve_{value_name}", "point", fit.grid)
        hdf5.add_dataset(file, f"curve_{transform.metric}", "ring point", fit.curves)
        if fit.values != fit.solution.tolist():
            hdf5.add_dataset(file, "applied", "applied", fit.values)
