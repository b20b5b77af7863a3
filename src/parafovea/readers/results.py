"""Read a study's result files by backbone and system. Imports NumPy and h5py."""

import numpy as np

from parafovea.analysis.results import Floats, Predictions, read_arrays
from parafovea.study.model import Study
from parafovea.training.outputs import LEARNING_CURVES


def read_system_predictions(study: Study, experiment: str, backbone: str) -> dict[str, Predictions]:
    return {
        system: Predictions.read(study.paths.get_predictions_file(experiment, backbone, system))
        for system in study.list_systems(backbone)
    }


def read_histories(study: Study, backbone: str, system: str, resampled: bool = False) -> Floats:
    """Return the learning curves as (curve, run, epoch), in the order of LEARNING_CURVES."""
    count = study.count_resamples(backbone) if resampled else study.settings.runs
    paths = (study.paths.get_history_file(backbone, system, run, resampled) for run in range(count))
    return np.stack([read_arrays(path, *LEARNING_CURVES) for path in paths], axis=1)
