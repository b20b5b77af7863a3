"""The stage that retrains the decoder."""

from typing import Any

from parafovea.jobs.base import Artifact, ArtifactsByName, Job, ResourceEstimate
from parafovea.jobs.sources import (
    Vgg16DownloadJob,
)


class DecoderJob(Job, stage="decoder"):
    """Retrain the built-in decoder. Afterwards a study can name the file as its codec."""

    entry_point = "decoder:retrain_decoder"
    display_name = "decoders"
    is_exclusive = True
    uses_device = True
    resume_glob = "decoder.resume"

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        cache_key = study.build_record_key(study.settings.decoder) | {"seed": study.settings.seed}
        return [Artifact(self, study.paths.decoder_file, cache_key)]

    def list_inputs(self) -> ArtifactsByName:
        return {"vgg16": Vgg16DownloadJob.get_or_create(self.study).outputs}

    def list_configs(self) -> list[Any]:
        return [self.study.settings.decoder]

    def estimate_cost(self) -> ResourceEstimate:
        spec = self.study.settings.decoder
        return ResourceEstimate(12e6, 6500, spec.steps * spec.batch_size * 50)
