"""Score one system's test images against Reference."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from parafovea.analysis.results import read_image_scores
from parafovea.data.batches import split_into_batches
from parafovea.data.manifest import Manifest
from parafovea.io import hdf5
from parafovea.jobs.images import QualityJob
from parafovea.progress import track_progress
from parafovea.quality.luminance import compute_mutual_information
from parafovea.quality.metrics import Scorer
from parafovea.stages.hardware import open_job_runtime
from parafovea.stages.images import open_store
from parafovea.stages.reuse import ReuseFinder, locate_stored_rows
from parafovea.transforms.pixels import to_float_images


def score_rendering(job: QualityJob) -> None:
    study = job.study
    rendering = job.rendering
    rows = Manifest.read(study.paths.manifest_file).get_split_indices("test")
    if (max_count := study.settings.quality_images) and max_count < len(rows):
        rows = rows[np.arange(max_count) * len(rows) // max_count]
    stores = [open_store(study, system) for system in (study.reference_rendering, rendering)]
    scores: dict[str, NDArray[np.float32]] = defaultdict(lambda: np.empty(len(rows), np.float32))
    with open_job_runtime(study) as runtime:
        stored = ReuseFinder(job.output).find_earlier_size()
        stored_positions, stored_indices = locate_stored_rows(stored, rows)
        for group in ("reference", "scores"):
            for metric, values in (read_image_scores(stored.path, group) if stored else {}).items():
                scores[f"{group}/{metric}"][stored_positions] = values[stored_indices]
        scorer = Scorer(runtime.device)
        batches = split_into_batches(np.setdiff1d(np.arange(len(rows)), stored_positions), 32)
        for positions in track_progress(batches, len(batches), "scoring"):
            reference, images = (
                to_float_images(store.read(rows[positions]), runtime.device) for store in stores
            )
            for metric, batch_scores in scorer(reference, images).items():
                scores[f"scores/{metric}"][positions] = batch_scores.numpy()
            entropies = compute_mutual_information(reference, reference)
            scores["reference/mi"][positions] = entropies.float().cpu().numpy()
    with hdf5.create_file(job.output.path, job.output.cache_key) as file:
        hdf5.add_dataset(file, "manifest_row", "image", rows)
        for name, image_scores in scores.items():
            hdf5.add_dataset(file, name, "image", image_scores)
