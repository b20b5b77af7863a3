"""Train the networks of one job."""

from functools import cache, partial

import numpy as np

from parafovea.compute.runtime import Runtime
from parafovea.data.batches import FeatureSet, ImageSet, Indices
from parafovea.data.manifest import Manifest
from parafovea.io.files import derive_seed
from parafovea.jobs.models import read_extractor_weights
from parafovea.jobs.training import TrainingJob, list_history_artifacts
from parafovea.migrations.format1_networks import check_frozen_layers
from parafovea.stages.features import read_features
from parafovea.stages.hardware import configure_allocator, open_job_runtime
from parafovea.stages.images import open_store
from parafovea.study.artifact_metadata import read_artifact_metadata
from parafovea.study.model import Study
from parafovea.training.bootstrap import draw_bootstrap_sample
from parafovea.training.loop import train_network
from parafovea.training.trainer import HeadTrainer, Trainer, TrainingData
from parafovea.transforms.geometry import OFF_CENTRE


def build_trainer(
    study: Study, backbone: str, system: str, run: int, runtime: Runtime, resampled: bool = False
) -> Trainer:
    """With `resampled`, the network is trained on bootstrap sample `run`."""
    job = TrainingJob.get_or_create(study, backbone, system, run)
    manifest = Manifest.read(study.paths.manifest_file)
    train_rows = manifest.get_split_indices("train")
    val_rows = manifest.get_split_indices("val")
    positions = np.arange(len(train_rows))
    if resampled:
        groups = [manifest.rows[row].group for row in train_rows]
        labels = manifest.labels[train_rows]
        positions = draw_bootstrap_sample(labels, groups, study.settings.seed, run)
    train_rows = train_rows[positions]
    off_centre_count = len(OFF_CENTRE) if study.moves_fixation(system) else 0
    off_centre_views = off_centre_count * positions[:, None] + np.arange(off_centre_count)
    view_rows = np.concatenate([train_rows, len(manifest.rows) + off_centre_views.ravel()])
    features = (
        read_features(study, backbone, system) if job.training_config.train == "head" else None
    )
    # Opened lazily, since a head may train on features alone.
    get_store = cache(partial(open_store, study, system, off_centre_count > 0))

    def build_inputs(rows: Indices, as_images: bool) -> ImageSet | FeatureSet:
        if features is not None and not as_images:
            return FeatureSet(features[rows], runtime.device)
        return ImageSet(get_store(), rows, runtime.device)

    data = TrainingData(
        build_inputs(view_rows, job.trains_on_images),
        manifest.labels[train_rows],
        build_inputs(val_rows, False),
        manifest.labels[val_rows],
        len(manifest.classes),
        job.uses_random_crop,
        None if features is None else features[train_rows],
    )
    # Independent of the system, so run k has the same initial weights and batches in all systems.
    seed = derive_seed("resample" if resampled else "run", study.settings.seed, run)
    trainer_class = Trainer if features is None else HeadTrainer
    return trainer_class(
        job.training_config,
        data,
        seed,
        runtime,
        study.settings.compile,
        read_extractor_weights(study, backbone),
    )


def run_training(job: TrainingJob) -> None:
    metadata = read_artifact_metadata(job.output.path)
    assert metadata
    with open_job_runtime(job.study) as runtime:
        configure_allocator(job.estimate_cost().memory_mb, runtime)
        for run, history in zip(job.runs, job.history_artifacts, strict=True):
            trainer = build_trainer(
                job.study, job.backbone, job.system, run, runtime, job.is_resampled
            )
            if trainer.frozen_layers:
                artifacts = list_history_artifacts(job.study, job.backbone)
                check_frozen_layers(job.backbone, [artifact.path for artifact in artifacts])
            train_network(
                trainer,
                history.path.parent,
                job.training_config.saved_epochs,
                history.cache_key,
                [metadata.revision, metadata.lineage, runtime.precision],
            )
