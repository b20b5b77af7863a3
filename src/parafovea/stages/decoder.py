"""Retrain the built-in decoder or the distilled codec on a directory of photographs."""

import math
from pathlib import Path

from PIL import Image

from parafovea.data.listing import iterate_image_paths
from parafovea.errors import ParafoveaError
from parafovea.jobs.decoder import DecoderJob
from parafovea.media.reading import read_rgb, resize_image, scale_to_short_side
from parafovea.stages.hardware import open_job_runtime
from parafovea.transforms.codec.training.distillation import DistillationConfig, distil_codec
from parafovea.transforms.codec.training.loop import DecoderTrainingConfig, train_decoder

SHORT_SIDE = 384  # patches are cut at no finer scale
MAX_PHOTOS = 5000  # held in memory, at about 0.9 MB each


def _read_downscaled_photo(path: Path) -> Image.Image:
    photo = read_rgb(path)
    if min(photo.size) <= SHORT_SIDE:
        return photo
    return Image.fromarray(
        resize_image(photo, scale_to_short_side(photo.height, photo.width, SHORT_SIDE))
    )


def retrain_decoder(job: DecoderJob) -> None:
    study = job.study
    settings = job.study.settings.decoder
    names = list(iterate_image_paths(Path(settings.photos))) if settings.photos else []
    if not names:
        raise ParafoveaError(
            f"decoder.photos must be a directory of images, got {settings.photos!r}."
        )
    selected_names = names[:: math.ceil(len(names) / MAX_PHOTOS)]
    photos = [_read_downscaled_photo(Path(str(settings.photos), name)) for name in selected_names]
    schedule = settings.steps, settings.batch_size
    seed = study.settings.seed
    output = study.paths.decoder_file
    with open_job_runtime(study) as runtime:
        if settings.codec == "distilled":
            distil_codec(photos, output, DistillationConfig(*schedule, seed=seed), runtime)
        else:
            train_decoder(photos, output, DecoderTrainingConfig(*schedule, seed=seed), runtime)
