"""One `Job` subclass per stage. Importing this package registers them all in `STAGES`."""

from parafovea.jobs import decoder, images, models, presentation, sources
from parafovea.jobs.base import (
    STAGES,
    Artifact,
    CachePolicy,
    Job,
    ResourceEstimate,
    get_job_by_key,
    list_all_jobs,
)

__all__ = [
    "STAGES",
    "Artifact",
    "CachePolicy",
    "Job",
    "ResourceEstimate",
    "decoder",
    "get_job_by_key",
    "images",
    "list_all_jobs",
    "models",
    "presentation",
    "sources",
]
