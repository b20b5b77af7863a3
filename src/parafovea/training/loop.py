"""Train one network and write its checkpoints, resuming after any interruption."""

import logging
import math
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from parafovea import __version__
from parafovea.errors import ParafoveaError
from parafovea.io import hdf5
from parafovea.io.files import FORMAT_VERSION, hash_json, to_canonical_json
from parafovea.io.resume import ResumeFile
from parafovea.io.weights import write_weights
from parafovea.models.backbones import get_first_layer_filters
from parafovea.progress import log_progress
from parafovea.training.outputs import (
    HISTORY_FILENAME,
    LEARNING_CURVES,
    RESUME_FILENAME,
    STAGING_DIRECTORY_NAME,
    get_checkpoint_filename,
)
from parafovea.training.trainer import Trainer

log = logging.getLogger(__name__)


def train_network(
    trainer: Trainer,
    output_directory: Path,
    epochs: list[int],
    cache_key: Mapping[str, Any],
    lineage: Any = None,
) -> None:
    """Write the history and a checkpoint for each of `epochs` (ascending, from 0).

    An interrupted attempt is resumed only if `cache_key`, `epochs` and `lineage` are unchanged. The
    staging directories of other attempts are not modified.
    """
    attempt_id = hash_json(cache_key, epochs, lineage)
    staging_directory = output_directory / STAGING_DIRECTORY_NAME / attempt_id[:12]
    resume_file = ResumeFile(staging_directory / RESUME_FILENAME, attempt_id)
    state = resume_file.load()
    completed_epochs = [epoch for epoch in epochs if state and epoch < len(state["curves"])]
    if state and all(
        (staging_directory / get_checkpoint_filename(epoch)).exists() for epoch in completed_epochs
    ):
        trainer.load_state(state)
        curves = state["curves"]
        filters = state["filters"]
        log.info("resuming after epoch %d", len(curves) - 1)
    else:
        shutil.rmtree(staging_directory, ignore_errors=True)
        curves = []
        filters = []
    del state

    metadata = {
        "format_version": str(FORMAT_VERSION),
        "parafovea_version": __version__,
        "settings": to_canonical_json(cache_key),
        "saved_epochs": to_canonical_json(epochs),
    }
    for epoch in range(len(curves), epochs[-1] + 1):
        loss = trainer.train_epoch(epoch) if epoch else math.nan
        curves.append([loss, *trainer.compute_validation_metrics()])
        if epoch and not math.isfinite(loss + curves[-1][1]):
            shutil.rmtree(staging_directory, ignore_errors=True)
            raise ParafoveaError(
                f"The loss of {'/'.join(output_directory.parts[-3:])} became NaN or infinite "
                f"in epoch {epoch}. Try a lower lr."
            )
        if epoch in epochs:
            write_weights(
                staging_directory / get_checkpoint_filename(epoch),
                trainer.model.state_dict(),
                metadata,
            )
            filters.append(get_first_layer_filters(trainer.model))
        if 0 < epoch < epochs[-1] and (epoch in epochs or resume_file.is_due()):
            resume_file.save(trainer.get_state() | {"curves": curves, "filters": filters})
        if epoch:
            log_format = "epoch %d/%d: training loss %.3f, validation loss %.3f and accuracy %.1f%%"
            log_progress(epoch / epochs[-1], log_format, epoch, epochs[-1], *curves[-1])

    with hdf5.create_file(staging_directory / HISTORY_FILENAME, cache_key) as file:
        file.attrs["runtime"] = trainer.runtime.describe()
        for name, values in zip(LEARNING_CURVES, np.array(curves).T, strict=True):
            hdf5.add_dataset(file, name, "epoch", values)
        hdf5.add_dataset(file, "checkpoint_epoch", "checkpoint", epochs)
        hdf5.add_dataset(file, "filters", "checkpoint filter channel y x", np.stack(filters))
    for name in (*map(get_checkpoint_filename, epochs), HISTORY_FILENAME):
        (staging_directory / name).replace(output_directory / name)
    shutil.rmtree(staging_directory)
    with suppress(OSError):
        staging_directory.parent.rmdir()
