"""Read a study's result files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from parafovea.analysis.curves import Floats
from parafovea.io import hdf5

ClassIndices = NDArray[np.int16]
Epochs = int | Sequence[int]  # one for all runs, or each run's own
LEARNING_ALPHA = 0.05


@dataclass(frozen=True)
class Predictions:
    """One experiment on the networks of one backbone and system."""

    predictions: ClassIndices  # (run, epoch, level, image)
    intact: ClassIndices  # (run, epoch, image)
    targets: dict[str, ClassIndices]  # each (level, image)
    labels: NDArray[np.int64]
    epochs: list[int]
    levels: list[str]
    x: Floats
    classes: list[str]
    conditions: list[str] = field(default_factory=list)  # by level, if each is shown in several

    @classmethod
    def read(cls, path: Path) -> Predictions:
        return cls.read_raw(path)._convert_conditions_to_targets()

    @classmethod
    def read_raw(cls, path: Path) -> Predictions:
        """Read the file unchanged: the level axis holds all levels of each condition in turn."""
        with hdf5.open_file(path) as file:
            return cls(
                file["predictions"][:],
                file["intact"][:],
                {name: labels[:] for name, labels in file["targets"].items()},
                file["label"][:],
                file["epoch"][:].tolist(),
                hdf5.read_strings(file["level"]),
                file["x"][:],
                hdf5.read_strings(file["classes"]),
                hdf5.read_strings(file["condition"]) if "condition" in file else [],
            )

    def _convert_conditions_to_targets(self) -> Predictions:
        """List each level once. Each condition becomes a target with its own predictions."""
        masks = {name: np.equal(self.conditions, name) for name in dict.fromkeys(self.conditions)}
        if not masks:
            return self
        first_mask = next(iter(masks.values()))
        return replace(
            self,
            targets={name: self.targets["label"][mask] for name, mask in masks.items()},
            levels=list(compress(self.levels, first_mask)),
            x=self.x[first_mask],
        )

    def get_level_slice(self, target: str) -> slice:
        """Return the slice of the level axis on which `target` is scored."""
        start = self.conditions.index(target) if self.conditions else 0
        return slice(start, start + len(self.levels))

    def _select_epochs(self, by_epoch: ClassIndices, epochs: Epochs) -> ClassIndices:
        runs = np.arange(len(by_epoch))
        return by_epoch[runs, [self.epochs.index(e) for e in np.broadcast_to(epochs, len(runs))]]

    def get_predicted_classes(self, epochs: Epochs) -> ClassIndices:
        """Return the predicted class indices, (run, level, image)."""
        return self._select_epochs(self.predictions, epochs)

    def get_correct_mask(self, target: str, epochs: Epochs) -> NDArray[np.bool_]:
        """Return whether each prediction equals `target`, (run, level, image)."""
        return np.asarray(
            self.get_predicted_classes(epochs)[:, self.get_level_slice(target)]
            == self.targets[target]
        )

    def get_intact_correct_mask(self, epochs: Epochs) -> NDArray[np.bool_]:
        """Return whether each unmodified image is classified correctly, (run, image)."""
        return np.asarray(self._select_epochs(self.intact, epochs) == self.labels)

    def compute_accuracy(self, target: str, epochs: Epochs) -> Floats:
        """Return the accuracy, (run, level), in percent."""
        return np.asarray(100 * self.get_correct_mask(target, epochs).sum(-1) / len(self.labels))

    def find_chance_level_runs(self, epochs: Epochs) -> NDArray[np.bool_]:
        """Return a mask of the runs that do not beat the majority class in a binomial test."""
        correct_counts = self.get_intact_correct_mask(epochs).sum(1)
        majority_fraction = np.bincount(self.labels).max() / len(self.labels)
        p_values = special.bdtrc(correct_counts - 1, len(self.labels), majority_fraction)
        return np.asarray(p_values > LEARNING_ALPHA)

    @cached_property
    def chance_accuracy(self) -> float:
        """The accuracy of uniform guessing, in percent."""
        return 100 / len(self.classes)


def read_arrays(path: Path, *names: str) -> list[NDArray[Any]]:
    with hdf5.open_file(path) as file:
        return [file[name][:] for name in names]


@dataclass(frozen=True)
class StoredMatch:
    """The result of matching one rendering. Arrays have an entry per region."""

    setting: str
    metric: str
    regions: list[str]
    fitted_values: Floats
    target_scores: Floats
    matched_scores: Floats
    grid: Floats
    curves: Floats  # (region, grid)
    applied_values: list[float]  # the values passed to the transform

    @classmethod
    def read(cls, path: Path) -> StoredMatch:
        with hdf5.open_file(path) as file:
            metric = file.attrs.get("metric", "ssim")
            value_key = "sigma" if "sigma" in file else "value"
            return cls(
                setting=file.attrs.get("setting", "sigma"),
                metric=metric,
                regions=hdf5.read_strings(file["ring"]),
                fitted_values=file[value_key][:],
                target_scores=file[f"{metric}_target"][:],
                matched_scores=file[f"{metric}_matched"][:],
                grid=file[f"curve_{value_key}"][:],
                curves=file[f"curve_{metric}"][:],
                applied_values=file.get("applied", file[value_key])[:].tolist(),
            )


def read_image_scores(path: Path, group: str = "scores") -> dict[str, Floats]:
    """Read each metric's score for each image, NaN where it is undefined."""
    with hdf5.open_file(path) as file:
        return {name: values[:].astype(float) for name, values in file.get(group, {}).items()}


def select_finite(scores: Floats) -> Floats:
    return scores[np.isfinite(scores)]
