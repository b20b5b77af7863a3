"""Store the stimuli of an experiment that renders them, for reuse by all networks."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from parafovea.data.batches import split_into_batches
from parafovea.data.manifest import Manifest
from parafovea.experiments.evaluator import StimulusGenerator, choose_batch_size
from parafovea.experiments.interface import Batch
from parafovea.io import hdf5
from parafovea.jobs.stimuli import StimulusJob
from parafovea.progress import track_progress
from parafovea.stages.hardware import open_job_runtime
from parafovea.stages.reuse import ReuseFinder, locate_stored_rows
from parafovea.stages.stimulus_sources import load_stimulus_function, open_test_set
from parafovea.transforms.pixels import to_float_images


def store_stimuli(job: StimulusJob) -> None:
    study = job.study
    image_size = job.study.settings.image_size
    presentations = job.stimulus_arguments
    manifest = Manifest.read(study.paths.manifest_file)
    rows = manifest.get_split_indices("test")
    with (
        open_job_runtime(study) as runtime,
        hdf5.create_file(job.output.path, job.output.cache_key) as file,
    ):
        test_set = open_test_set(study, manifest, job.rendering, runtime)
        function = load_stimulus_function(job.experiment_config)
        seed = study.settings.seed
        experiment = StimulusGenerator(job.experiment, function, presentations, test_set, seed=seed)
        file.attrs["runtime"] = runtime.describe()
        hdf5.add_dataset(file, "manifest_row", "image", rows)
        hdf5.add_dataset(file, "level", "level", [level for level, *_ in presentations])
        shape = (len(presentations), len(rows), image_size, image_size, 3)
        axes = "level image y x channel"
        images = hdf5.add_dataset(file, "images", axes, shape=shape, dtype="u1", fill_time="never")
        stored = ReuseFinder(job.output).find_earlier_size() if job.is_per_image else None
        stored_positions, stored_indices = locate_stored_rows(stored, rows)
        if stored:
            with hdf5.open_file(stored.path) as stored_file:
                for position, index in zip(stored_positions, stored_indices, strict=True):
                    images[:, position] = stored_file["images"][:, index]
        new_positions = np.setdiff1d(np.arange(len(rows)), stored_positions)
        batches = split_into_batches(new_positions, choose_batch_size(image_size, runtime.device))
        for positions in track_progress(batches, len(batches), "rendering"):
            batch = Batch(test_set, positions)
            for level in range(len(presentations)):
                stimuli = experiment.generate_stimuli(batch, level).images.cpu().numpy()
                for position, stimulus in zip(positions, stimuli, strict=True):
                    images[level, position] = stimulus


def build_stimulus_reader(job: StimulusJob) -> Callable[[Batch, tuple], Tensor]:
    """Return a replacement for the experiment's function that reads the stored stimuli."""

    def read_stimuli(batch: Batch, presentation: tuple) -> Tensor:
        level = job.stimulus_arguments.index(presentation)
        with hdf5.open_file(job.output.path) as file:
            images = file["images"]
            pixels = np.stack([images[level, position] for position in batch.positions])
        return to_float_images(pixels, batch.test_set.images.device)

    return read_stimuli
