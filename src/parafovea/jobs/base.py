"""The declaration of a stage. Each subclass of `Job` is a stage, and each instance a job."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from parafovea.io.files import hash_json
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.model import CacheKey, Study

STAGES: dict[str, type[Job]] = {}
type ArtifactsByName = dict[str, list[Artifact]]


class CachePolicy(Enum):
    """Where a job's outputs may be restored from, and when they are rebuilt."""

    SHARED = auto()  # from any study under the same results directory
    PROTECTED = auto()  # as SHARED, and never rebuilt unless the user asks
    PRIVATE = auto()  # only from this study
    UNCACHED = auto()  # never restored
    DERIVED = auto()  # never restored; a deterministic presentation of other artifacts
    DOWNLOAD = auto()  # outside the study and without metadata; current whenever it exists

    @property
    def is_restorable(self) -> bool:
        return self.is_shared or self is CachePolicy.PRIVATE

    @property
    def is_shared(self) -> bool:
        return self in (CachePolicy.SHARED, CachePolicy.PROTECTED)


@dataclass(frozen=True, eq=False)
class Artifact:
    """A file or directory that `job` writes. `part` distinguishes outputs with one cache key."""

    job: Job
    path: Path
    cache_key: CacheKey
    part: str = ""


@dataclass(frozen=True)
class ResourceEstimate:
    """Conservative estimates of a job's resource use."""

    disk_bytes: float = 3e5
    memory_mb: float = 0  # in addition to Python, torch and a few batches
    gmacs: float = 0  # billions of multiply-adds


@dataclass(frozen=True, eq=False)
class Job:
    """The fields after `study` are the wildcards of the stage's rule."""

    study: Study

    stage: ClassVar[str]
    entry_point: ClassVar[str]  # module:function under parafovea.stages, called with the job
    revision: ClassVar[int] = 1  # increment it when the same cache key gives different results
    display_name: ClassVar[str] = "other files"  # plural name of the outputs, for messages

    is_target: ClassVar[bool] = False  # built by default, and not only as a dependency
    is_local: ClassVar[bool] = False  # too short for a cluster's queue, or needs the network
    is_exclusive: ClassVar[bool] = False  # no other job can run concurrently, so it uses all cores
    uses_device: ClassVar[bool] = False
    startup_seconds: ClassVar[float] = 0.5  # fixed overhead, excluding imports
    gmacs_per_second: ClassVar[float] = 30  # throughput of one typical core
    resume_glob: ClassVar[str] = ""  # matches its resume state, relative to the output directory

    tracked_input_names: ClassVar[
        tuple[str, ...]
    ] = ()  # names of the inputs whose rebuild makes it stale
    cache_policy: ClassVar[CachePolicy] = CachePolicy.SHARED
    writes_images: ClassVar[bool] = False  # outputs are shards, whose checksums enter lineages
    keeps_backup: ClassVar[bool] = (
        False  # outputs are backed up, since all artifacts depend on them
    )
    requires_current_revision: ClassVar[bool] = (
        False  # its readers support only the current revision
    )

    def __init_subclass__(cls, stage: str = "") -> None:
        if stage:
            cls.stage = stage
            STAGES[stage] = cls

    @classmethod
    def get_or_create(cls, study: Study, *wildcards: Any) -> Self:
        """Return the unique instance for the wildcard values, since jobs compare by identity."""
        key = (cls.stage, *map(str, wildcards))
        if key not in study.job_cache:
            study.job_cache[key] = cls(study, *wildcards)
        job: Self = study.job_cache[key]
        return job

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        """Return the wildcard values of each job of this stage."""
        return [()]

    def list_outputs(self) -> list[Artifact]:
        raise NotImplementedError

    def list_inputs(self) -> ArtifactsByName:
        """Return the input artifacts, keyed by the input names of the stage's rule."""
        return {}

    def list_configs(self) -> list[Any]:
        """Return the settings objects that name files which the job opens, such as plug-ins."""
        return []

    def list_user_paths(self) -> list[str]:
        """Return the paths of any other user files that the job opens."""
        return []

    def estimate_cost(self) -> ResourceEstimate:
        return ResourceEstimate()

    def get_method_revisions(self) -> Lineage:
        """Return the revisions that the whole study must share. Downstream jobs inherit them."""
        return {}

    def infer_lineage(self, lineage: Lineage) -> Lineage:
        """Return the method revisions of an artifact whose stored `lineage` lacks their keys."""
        return {}

    def compute_output_lineage(self) -> Lineage:
        """Return the lineage entries that are computed from the job's finished outputs."""
        return {}

    def get_comparison_group(self) -> tuple[str, ...] | None:
        """Return a group key. Jobs of this stage with equal keys must have the same revision."""
        return None

    def compute_reuse_key(self) -> str:
        """Return a key for incremental builds, or "" if the stage does not support them.

        The job can extend an earlier output that has this key and the same tracked jobs.
        """
        return ""

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The stage name followed by the wildcard values."""
        return (self.stage, *(str(getattr(self, field.name)) for field in fields(self)[1:]))

    def __str__(self) -> str:
        return " ".join(self.key)

    @cached_property
    def outputs(self) -> list[Artifact]:
        return self.list_outputs()

    @property
    def output(self) -> Artifact:
        return self.outputs[0]

    @cached_property
    def inputs(self) -> ArtifactsByName:
        return self.list_inputs()

    @cached_property
    def upstream_jobs(self) -> list[Job]:
        return _list_producers(self.inputs.values())

    @cached_property
    def tracked_jobs(self) -> list[Job]:
        return _list_producers(self.inputs.get(name, []) for name in self.tracked_input_names)

    def iter_required_inputs(self, covered_jobs: Iterable[Job] = ()) -> Iterator[Artifact]:
        """Yield the inputs, except those of `covered_jobs`, which an earlier output includes."""
        skipped_jobs = set(covered_jobs)
        return (
            artifact
            for group in self.inputs.values()
            for artifact in group
            if artifact.job not in skipped_jobs
        )

    def compute_result_id(self, input_identities: list[str], hashes: Sequence[str] = ()) -> str:
        """Hash the outputs' `hashes`, or for a derived job its cache key and inputs."""
        if self.cache_policy is CachePolicy.DERIVED:
            return hash_json([self.output.cache_key, input_identities])[:16]
        return hash_json(hashes)[:16]


def _list_producers(groups: Iterable[list[Artifact]]) -> list[Job]:
    return list(dict.fromkeys(artifact.job for group in groups for artifact in group))


def get_job_by_key(study: Study, key: Sequence[str]) -> Job:
    job_class = STAGES[key[0]]
    wildcards = zip(fields(job_class)[1:], key[1:], strict=True)
    return job_class.get_or_create(
        study, *(int(value) if field.type is int else value for field, value in wildcards)
    )


def list_all_jobs(study: Study) -> list[Job]:
    """Return all jobs of `study` in topological order."""
    ordered: dict[Job, None] = {}

    def visit_job(job: Job) -> None:
        if job not in ordered:
            for upstream_job in job.upstream_jobs:
                visit_job(upstream_job)
            ordered[job] = None

    for job_class in STAGES.values():
        for wildcards in job_class.list_wildcards(study):
            visit_job(job_class.get_or_create(study, *wildcards))
    return list(ordered)
