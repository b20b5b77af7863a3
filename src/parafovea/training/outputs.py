"""The output files of training. Imports no torch, since the Snakefile and figures import it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from parafovea.io.files import write_text_atomically
from parafovea.models.settings import BackboneConfig, CheckpointConfig

HISTORY_FILENAME = "history.h5"
STAGING_DIRECTORY_NAME = "unfinished"  # the staging directory, which Snakemake does not delete
RESUME_FILENAME = "resume.pt"  # in each attempt's staging subdirectory
LEARNING_CURVES = ("train_loss", "val_loss", "val_accuracy")  # datasets of the history file


def get_checkpoint_filename(epoch: int) -> str:
    return f"epoch-{epoch}.safetensors"


@dataclass(frozen=True)
class FeatureExtractorWeights:
    """The initial weights file that a backbone's runs share, and its JSON metadata."""

    path: Path
    sha256: str  # of the published file, or of the weights themselves
    mean: list[float]
    std: list[float]
    head_keys: list[str]  # the state dict keys that the file omits
    feature_count: int  # the input size of a linear head, or 0

    @property
    def head_name(self) -> str:
        return self.head_keys[0].rpartition(".")[0]

    def write(self) -> None:
        metadata = {
            "sha256": self.sha256,
            "mean": self.mean,
            "std": self.std,
            "head_keys": self.head_keys,
            "features": self.feature_count,
        }
        write_text_atomically(self.path.with_suffix(".json"), json.dumps(metadata))

    @classmethod
    def read(cls, path: Path) -> FeatureExtractorWeights:
        metadata = json.loads(path.with_suffix(".json").read_bytes())
        feature_count = metadata.pop("features")
        return cls(path, feature_count=feature_count, **metadata)


def get_custom_normalisation(
    config: BackboneConfig, extractor_weights: FeatureExtractorWeights | None
) -> tuple[Sequence[float], Sequence[float]] | None:
    """Return a backbone's per-channel input mean and SD, or None if it uses ImageNet's."""
    source = config if isinstance(config, CheckpointConfig) else extractor_weights
    return (source.mean, source.std) if source else None
