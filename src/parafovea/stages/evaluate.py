"""Run one experiment on all networks of one backbone and system."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from parafovea.analysis.names import AREA
from parafovea.analysis.results import Predictions
from parafovea.compute.runtime import Runtime
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.experiments.evaluator import EvaluationResult, StimulusGenerator, evaluate_networks
from parafovea.experiments.feature_cache import FeatureCache
from parafovea.experiments.interface import TestSet
from parafovea.experiments.networks import NetworkLoader, get_loader_class
from parafovea.io import hdf5
from parafovea.io.files import hash_file, hash_json
from parafovea.jobs.evaluation import EvaluationJob, ResampleEvaluationJob
from parafovea.jobs.models import read_extractor_weights
from parafovea.stages.features import read_features
from parafovea.stages.hardware import open_job_runtime
from parafovea.stages.input_checks import find_previous_output, read_identity
from parafovea.stages.stimuli import build_stimulus_reader
from parafovea.stages.stimulus_sources import load_stimulus_function, open_test_set
from parafovea.stages.stored_predictions import EarlierOutcomes, read_stored_runs
from parafovea.study.artifact_metadata import read_artifact_metadata

CPU_BYTES_FOR_WEIGHTS = 1.5e9
GPU_FRACTION_FOR_WEIGHTS = 0.25


def run_experiment(job: EvaluationJob) -> None:
    manifest = Manifest.read(job.study.paths.manifest_file)
    companion = job.companion_job
    with open_job_runtime(job.study) as runtime:
        previous_output = find_previous_output(job)  # from before a change of runs or names
        outcome_by_run = read_stored_runs(job, *previous_output) if previous_output else {}
        if outcome_by_run or (companion and companion.output.path.exists()):
            companion = None
        missing_runs = [run for run in job.runs if run not in outcome_by_run]
        outcome_by_run |= _extend_earlier_runs(job, manifest, missing_runs, runtime, companion)
        missing_runs = [run for run in job.runs if run not in outcome_by_run]
        outcome_by_run |= _evaluate_runs(job, manifest, missing_runs, runtime, companion)
    _write_predictions(job, job.output.path, manifest, outcome_by_run, runtime)
    if companion and len(job.runs) in outcome_by_run:
        resamples = {run: outcome_by_run[len(job.runs) + run] for run in companion.runs}
        _write_predictions(companion, _get_staged_path(companion), manifest, resamples, runtime)


def evaluate_resamples(job: ResampleEvaluationJob) -> None:
    """Take the predictions that the ordinary job staged, or else compute them."""
    if job.ordinary_job.companion_job and (staged_path := _get_staged_path(job)).exists():
        staged_path.replace(job.output.path)
    else:
        run_experiment(job)


def _get_staged_path(job: ResampleEvaluationJob) -> Path:
    """The name identifies the settings, the heads, and the predictions computed with them."""
    head_ids = list(map(read_identity, job.tracked_jobs))
    name = hash_json(job.output.cache_key, head_ids, hash_file(job.ordinary_job.output.path))[:16]
    return job.output.path.with_name(f".{job.system}.{name}.staged")


def _write_predictions(
    job: EvaluationJob,
    path: Path,
    manifest: Manifest,
    outcome_by_run: Mapping[int, EvaluationResult],
    runtime: Runtime,
) -> None:
    runs = job.runs
    first_outcome = outcome_by_run[0]
    rows = manifest.get_split_indices("test")
    levels = [level for level, *_ in job.stimulus_arguments]
    with hdf5.create_file(path, job.output.cache_key) as file:
        file.attrs["runtime"] = runtime.describe()
        compression = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
        predictions = np.stack([outcome_by_run[run].predictions for run in runs])
        hdf5.add_dataset(file, "predictions", "run epoch level image", predictions, **compression)
        intact = np.stack([outcome_by_run[run].intact for run in runs])
        hdf5.add_dataset(file, "intact", "run epoch image", intact, **compression)
        for target, labels in first_outcome.targets.items():
            hdf5.add_dataset(file, f"targets/{target}", "level image", labels, **compression)
        hdf5.add_dataset(file, "run", "run", list(runs))
        hdf5.add_dataset(file, "epoch", "epoch", job.tested_epochs)
        level_names = [level if isinstance(level, str) else f"{level:.10g}" for level in levels]
        hdf5.add_strings(file, "level", "level", level_names)
        condition_count = len(job.experiment_config.kind.conditions) or 1
        hdf5.add_dataset(
            file, "x", "level", _compute_x_values(job, first_outcome) * condition_count
        )
        if job.experiment_config.kind.conditions:
            hdf5.add_strings(
                file, "condition", "level", [condition for _, condition in job.stimulus_arguments]
            )
        hdf5.add_dataset(file, "manifest_row", "image", rows)
        hdf5.add_dataset(file, "label", "image", manifest.labels[rows])
        hdf5.add_strings(file, "classes", "class", manifest.classes)
        hdf5.add_dataset(file, "samples", "level y x channel", first_outcome.samples, **compression)


def _extend_earlier_runs(
    job: EvaluationJob,
    manifest: Manifest,
    runs: list[int],
    runtime: Runtime,
    companion: EvaluationJob | None,
) -> dict[int, EvaluationResult]:
    """Like `_evaluate_runs`, for those `runs` that were evaluated before the test set grew."""
    rows = manifest.get_split_indices("test")
    earlier = EarlierOutcomes.find(job, job, rows)
    runs = [run for run in runs if run in earlier.by_run]
    if runs and companion:
        resamples = EarlierOutcomes.find(companion, job, rows)
        has_same_images = np.array_equal(resamples.positions, earlier.positions)
        if has_same_images and len(resamples.by_run) == len(companion.runs):
            for run, outcome in resamples.by_run.items():
                earlier.by_run[len(job.runs) + run] = outcome
        else:
            companion = None
    outcome_by_run = _evaluate_runs(job, manifest, runs, runtime, companion, earlier.positions)
    for run, outcome in outcome_by_run.items():
        earlier.fill_outcome(run, outcome)
    return outcome_by_run


def _evaluate_runs(
    job: EvaluationJob,
    manifest: Manifest,
    runs: list[int],
    runtime: Runtime,
    companion: EvaluationJob | None = None,
    skipped_positions: ArrayLike = (),
) -> dict[int, EvaluationResult]:
    """Return an outcome per run, whose network axis holds that run's checkpoints.

    The resamples of `companion` are numbered after the last of `job.runs`.
    """
    if not runs:
        return {}
    study = job.study
    spec = job.experiment_config
    epochs = job.tested_epochs
    weight_paths = [job.get_weights_file(*network) for network in product(runs, epochs)]
    intact = None if companion else _load_intact_predictions(job, runs)
    if companion:
        weight_paths += [artifact.path for artifact in companion.checkpoint_artifacts]
        runs = [*runs, *(len(job.runs) + run for run in companion.runs)]
    get_test_set = cache(partial(open_test_set, study, manifest, runtime=runtime))
    test_sets = {
        system: get_test_set(study.rendering_by_system[system])
        for system in (job.system, *job.stimulus_systems)
    }
    experiment = StimulusGenerator(
        job.experiment,
        build_stimulus_reader(job.stimulus_job)
        if job.stimulus_job
        else load_stimulus_function(spec),
        job.stimulus_arguments,
        test_sets[job.stimulus_systems[0]],
        test_sets,
        study.settings.seed,
    )
    backbone = study.settings.backbones[job.backbone]
    image_size = study.settings.image_size
    extractor_weights = read_extractor_weights(study, job.backbone)
    load_network = get_loader_class(backbone)(
        backbone, manifest.classes, image_size, runtime, extractor_weights
    )
    preprocess = _build_preprocessor(job, load_network, test_sets)
    memory_budget_bytes = CPU_BYTES_FOR_WEIGHTS
    if runtime.device.type == "cuda":
        memory_budget_bytes = GPU_FRACTION_FOR_WEIGHTS * torch.cuda.mem_get_info(runtime.device)[0]
    group_size = max(1, int(memory_budget_bytes / max(1, load_network.bytes_per_network)))
    outcomes = [
        evaluate_networks(
            experiment,
            [load_network(path) for path in weight_paths[start : start + group_size]],
            preprocess,
            test_sets[job.system],
            None if intact is None else intact[start : start + group_size],
            skipped_positions,
        )
        for start in range(0, len(weight_paths), group_size)
    ]
    predictions = np.split(np.concatenate([outcome.predictions for outcome in outcomes]), len(runs))
    intact_by_run = np.split(np.concatenate([outcome.intact for outcome in outcomes]), len(runs))
    first_outcome = outcomes[0]
    return {
        run: EvaluationResult(
            predictions[index],
            intact_by_run[index],
            first_outcome.targets,
            first_outcome.x,
            first_outcome.samples,
        )
        for index, run in enumerate(runs)
    }


def _build_preprocessor(
    job: EvaluationJob, load_network: NetworkLoader, test_sets: Mapping[str, TestSet]
) -> Callable[[Tensor], Tensor]:
    """Return the function from a batch of stimuli to the input that all networks share."""
    if not job.study.trains_head(job.backbone):
        return load_network.preprocessor
    # The lambda defers loading the feature extractor until a cache miss.
    feature_cache = FeatureCache(lambda pixels: load_network.preprocessor(pixels))
    for system, test_set in test_sets.items():
        features = read_features(job.study, job.backbone, system)
        feature_cache.add_features(test_set.images, features[test_set.images.rows])
    return feature_cache


def _load_intact_predictions(job: EvaluationJob, runs: list[int]) -> np.ndarray | None:
    generalization_job = job.generalization_job
    if not generalization_job or not set(job.tested_epochs) <= set(
        generalization_job.tested_epochs
    ):
        return None
    metadata = read_artifact_metadata(generalization_job.output.path)
    if not metadata or metadata.revision != job.revision:
        return None
    intact = Predictions.read(generalization_job.output.path).intact
    selected = intact[runs][
        :, [generalization_job.tested_epochs.index(epoch) for epoch in job.tested_epochs]
    ]
    return selected.reshape(-1, selected.shape[-1])


def _compute_x_values(job: EvaluationJob, outcome: EvaluationResult) -> list[float]:
    if not (levels := job.experiment_config.levels):
        return [math.nan] * len(job.stimulus_systems)
    if job.experiment_config.kind.axis.is_index:
        return [float(index) for index in range(len(levels))]
    values = [level if x is None else x for level, x in zip(levels, outcome.x, strict=False)]
    if job.experiment_config.x_unit == AREA and not 0 <= min(values) <= max(values) <= 1:
        raise ParafoveaError(f"{job.experiment}: an area runs from 0 to 1, but x is {values}.")
    steps = np.diff(values)
    if not (np.isfinite(values).all() and ((steps > 0).all() or (steps < 0).all())):
        raise ParafoveaError(
            f"{job.experiment}: x must rise or fall from level to level, but is {values}."
        )
    return values
