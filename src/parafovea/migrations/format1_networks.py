"""Format 1 let frozen layers update their statistics. Only jobs import this, as it needs h5py."""

from collections.abc import Iterable
from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.io import hdf5


def check_frozen_layers(backbone: str, history_paths: Iterable[Path]) -> None:
    """Raise if format 1 trained any network of `backbone`, which has frozen layers."""
    for history_path in filter(Path.exists, history_paths):
        with hdf5.open_file(history_path) as file:
            format_version = file.attrs["format_version"]
        if format_version == 1:
            raise ParafoveaError(
                f"{backbone} has frozen layers, which went on adapting in the release that "
                f"trained {history_path.parent}. New networks would not be comparable with it. "
                "Choose another name for the study, or delete the directory of this backbone's "
                "networks to retrain them all."
            )
