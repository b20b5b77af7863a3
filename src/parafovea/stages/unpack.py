"""Fill sources/ with generated scenes, or with the selected classes of a tar archive."""

import shutil
from itertools import product
from pathlib import Path

from PIL import Image

from parafovea.compute.prefetch import prefetch_map
from parafovea.data import places365, places365_archive
from parafovea.data.synthetic import generate_scene
from parafovea.jobs.sources import UnpackJob
from parafovea.progress import track_progress
from parafovea.stages.images import get_thread_count
from parafovea.study.model import Study


def _generate_scenes(study: Study, root: Path) -> None:
    def write_scene(scene: tuple[str, int]) -> None:
        pixels = generate_scene(*scene, study.settings.image_size, study.settings.seed)
        Image.fromarray(pixels).save(root / scene[0] / f"{scene[1]:06}.png", compress_level=1)

    shutil.rmtree(root, ignore_errors=True)
    for label in study.classes:
        (root / label).mkdir(parents=True)
    scenes = list(product(study.classes, range(sum(study.settings.dataset.fixed_sizes.values()))))
    list(
        track_progress(
            prefetch_map(write_scene, scenes, get_thread_count()), len(scenes), "generating scenes"
        )
    )


def unpack_sources(job: UnpackJob) -> None:
    study = job.study
    dataset = job.study.settings.dataset
    if dataset.is_generated:
        _generate_scenes(study, job.output.path)
    else:
        archive_path = places365.find_copy(Path(dataset.path or job.inputs["archive"][0].path))
        places365_archive.extract_archive(archive_path, study.classes, job.output.path)
