"""Check a model, download its pretrained weights, and store its shared feature extractor."""

import json

from parafovea.errors import ParafoveaError
from parafovea.io.files import derive_seed, write_text_atomically
from parafovea.jobs.models import FeatureExtractorJob, ModelCheckJob, WeightsDownloadJob
from parafovea.models import backbones
from parafovea.models.settings import UntrainedConfig
from parafovea.training.feature_extractor import check_model_runs, write_extractor_weights


def check_model(job: ModelCheckJob) -> None:
    config = job.backbone_config
    classes = job.study.classes
    try:
        output_count = backbones.count_outputs(config, len(classes))
        if isinstance(config, UntrainedConfig):
            from parafovea.models.class_map import resolve_class_map  # imports timm

            resolve_class_map(config, classes, output_count)
        description = check_model_runs(config, output_count, job.study.settings.image_size)
    except ParafoveaError as error:
        raise ParafoveaError(f"backbones.{job.backbone}: {error}") from error
    write_text_atomically(job.output.path, json.dumps(description))


def download_weights(job: WeightsDownloadJob) -> None:
    backbones.import_model_library(job.backbone_config).fetch_weights(
        job.backbone_config, job.output.path
    )


def store_feature_extractor(job: FeatureExtractorJob) -> None:
    settings = job.study.settings
    class_count = backbones.count_outputs(job.backbone_config, len(job.study.classes))
    seed = derive_seed("body", settings.seed)
    write_extractor_weights(
        job.backbone_config, class_count, settings.image_size, seed, job.output.path
    )
