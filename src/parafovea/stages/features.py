"""Pass a system's images through a frozen feature extractor."""

import h5py
import numpy as np
import torch
from torch import Tensor

from parafovea.analysis.results import read_arrays
from parafovea.data.batches import ImageSet, Indices, split_into_batches
from parafovea.errors import ParafoveaError
from parafovea.experiments.evaluator import choose_batch_size
from parafovea.io import hdf5
from parafovea.jobs.features import FeatureJob, list_feature_artifacts
from parafovea.jobs.models import read_extractor_weights
from parafovea.jobs.sources import read_row_counts
from parafovea.progress import track_progress
from parafovea.stages.hardware import open_job_runtime
from parafovea.stages.images import open_store
from parafovea.stages.reuse import ReuseFinder
from parafovea.study.growth import list_growth_keys
from parafovea.study.model import Study
from parafovea.training.feature_extractor import FrozenFeatureExtractor


def extract_features(job: FeatureJob) -> None:
    study = job.study
    image_size = job.study.settings.image_size
    store = open_store(study, job.system, study.moves_fixation(job.system))
    weights = read_extractor_weights(study, job.backbone)
    rows = np.arange(len(store))
    assert weights
    with (
        open_job_runtime(study) as runtime,
        hdf5.create_file(job.output.path, job.output.cache_key) as file,
    ):
        extractor = FrozenFeatureExtractor(
            study.trained_backbones[job.backbone], weights, len(study.classes), image_size, runtime
        )
        shape = len(rows), weights.feature_count
        dataset = hdf5.add_dataset(file, "features", "image feature", shape=shape, dtype="f4")
        new_rows = _copy_earlier_features(job, dataset)
        batches = split_into_batches(new_rows, choose_batch_size(image_size, runtime.device))
        image_batches = ImageSet(store, rows, runtime.device).iterate_batches(batches)
        for batch, images in track_progress(
            zip(batches, image_batches, strict=True), len(batches), "features"
        ):
            batch_features = extractor(images)
            if not batch_features.isfinite().all():
                raise ParafoveaError(
                    f"The feature extractor of {job.backbone} returned NaN on {job.system}."
                )
            dataset[batch[0] : batch[-1] + 1] = batch_features.cpu().numpy()
        file.attrs["runtime"] = runtime.describe()


def _copy_earlier_features(job: FeatureJob, dataset: h5py.Dataset) -> Indices:
    """Copy the features from before the test set grew, and return the range of the other rows."""
    if not (stored := ReuseFinder(job.output).find_earlier_size()):
        return np.arange(len(dataset))
    (features,) = read_arrays(stored.path, "features")
    row_counts = read_row_counts(job.study)
    start = row_counts[len(list_growth_keys(stored.metadata.cache_key)) - 1]
    dataset[:start] = features[:start]
    dataset[row_counts[-1] :] = features[start:]  # the off-centre training views
    return np.arange(start, row_counts[-1])


def read_features(study: Study, backbone: str, system: str) -> Tensor:
    """Return (images, features) by manifest row, followed by the off-centre training views."""
    return torch.from_numpy(
        *read_arrays(list_feature_artifacts(study, backbone, system)[0].path, "features")
    )
