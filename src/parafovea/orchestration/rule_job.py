"""The values of a rule's directives, computed from its job's declaration."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from parafovea.errors import ParafoveaError
from parafovea.jobs import STAGES, Artifact, Job
from parafovea.orchestration import cluster, resources
from parafovea.orchestration.snakemake_adapter import SnakemakeAdapter
from parafovea.study.model import Study


class JobSource(Protocol):
    adapter: SnakemakeAdapter
    study: Study
    resubmissions: cluster.ResubmissionPolicy

    def get_job(self, key: list[str]) -> Job: ...

    def list_paths(self, artifacts: list[Artifact], upstream_jobs: Any) -> list[str]: ...


def _bind_with_signature(function: Callable[..., Any], *arguments: Any) -> Any:
    """As `partial`, but cache the signature, which Snakemake computes twice at every call."""
    bound: Any = partial(function, *arguments)
    bound.__signature__ = inspect.signature(bound)
    return bound


class RuleJob:
    """The jobs of one rule. `key` is their stage and arguments, with wildcards in braces."""

    def __init__(self, source: JobSource, key: Sequence[str]) -> None:
        self._source = source
        self._adapter = source.adapter
        self._input_names: set[str] = set()
        self.key_pattern = list(key)
        self.log_path = str(source.study.paths.get_log_file(*key))

        stage = STAGES[key[0]]
        if stage.is_local:
            return
        uses_gpu = resources.uses_gpu(stage, source.study)
        self._max_hours = cluster.parse_max_hours(
            self._adapter.get_raw_default_resources(), uses_gpu
        )
        # The profile's resources that end in _for_gpu take precedence over the estimates.
        overrides = (
            cluster.get_gpu_overrides(self._adapter.get_default_resources()) if uses_gpu else {}
        )
        self.count_threads = _bind_with_signature(self._count_threads)
        self.estimate_memory = overrides.pop("mem_mb", _bind_with_signature(self._estimate_memory))
        self.estimate_runtime = overrides.pop(
            "runtime", _bind_with_signature(self._estimate_runtime)
        )
        self.gpu_resources = (
            {"gpu": 1, **overrides} if uses_gpu else {"gpu": _bind_with_signature(_omit_resource)}
        )

    def select_input(self, name: str) -> Any:
        """Return an input function for the files that the job lists under `name`."""
        self._input_names.add(name)
        return _bind_with_signature(self._list_input_paths, name)

    def _get_job(self, wildcards: Any) -> Job:
        return self._source.get_job([part.format(**wildcards) for part in self.key_pattern])

    def _list_input_paths(self, name: str, wildcards: Any) -> list[str]:
        job = self._get_job(wildcards)
        if missing_names := job.inputs.keys() - self._input_names:
            raise ParafoveaError(f"The rule of {job} lacks the inputs {sorted(missing_names)}.")
        return self._source.list_paths(job.inputs.get(name, []), job.upstream_jobs)

    def _count_threads(self, wildcards: Any) -> int:
        job = self._get_job(wildcards)
        return resources.count_threads(job, self._adapter.core_count, self._adapter.on_cluster)

    def _estimate_memory(self, wildcards: Any, attempt: int) -> int:
        return resources.estimate_memory_mb(
            self._get_job(wildcards), attempt, self._adapter.on_cluster
        )

    def _estimate_runtime(self, wildcards: Any, attempt: int) -> int:
        job = self._get_job(wildcards)
        timeout_count = self._source.resubmissions.timeout_counts[job]
        return resources.compute_time_limit_minutes(job, attempt + timeout_count, self._max_hours)


def _omit_resource(wildcards: Any) -> None:
    """Override a default resource of the profile with no value."""
