"""Determine which jobs are complete from artifact metadata alone. Nothing on disk is modified."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

from parafovea.jobs import Artifact, CachePolicy, Job
from parafovea.jobs.lineage import sum_pixel_checksums
from parafovea.planner.artifact_store import ArtifactStore, StoredArtifact
from parafovea.study.artifact_metadata import ArtifactMetadata, Lineage
from parafovea.study.model import Study
from parafovea.study.plugin_files import PluginFileChecker

# What compared results must have in common: lineage entries, and stage revisions by tuple key.
type Versions = dict[Hashable, int | str]
type VersionSets = dict[Hashable, set[int | str]]
type StoredOutputs = dict[Artifact, StoredArtifact]


def _build_versions(job: Job, revision: int, lineage: Lineage) -> Versions:
    versions: Versions = {name: value for name, value in lineage.items()}  # noqa: C416
    for name, value in job.infer_lineage(lineage).items():
        versions.setdefault(name, value)
    if (comparison_group := job.get_comparison_group()) is not None:
        versions[job.stage, *comparison_group] = revision
    return versions


def _get_stored_versions(job: Job, metadata: ArtifactMetadata) -> Versions:
    return _build_versions(job, metadata.revision, metadata.lineage)


def get_current_versions(job: Job) -> Versions:
    """Return the versions that `job` would record if this release ran it."""
    return _build_versions(job, job.revision, job.get_method_revisions())


def _collect_versions(outputs: StoredOutputs, excluded_jobs: Collection[Job] = ()) -> VersionSets:
    version_sets: VersionSets = defaultdict(set)
    metadata_by_job = {artifact.job: stored.metadata for artifact, stored in outputs.items()}
    for job, metadata in metadata_by_job.items():
        if job.cache_policy is not CachePolicy.DERIVED and job not in excluded_jobs:
            for key, value in _get_stored_versions(job, metadata).items():
                version_sets[key].add(value)
    return version_sets


class StalenessAnalysis:
    """`forced_jobs` are pending, as is any job whose outputs contradict `required_versions`."""

    def __init__(
        self,
        study: Study,
        store: ArtifactStore,
        jobs: list[Job],
        forced_jobs: Collection[Job] = (),
        required_versions: Mapping[Hashable, int | str] | None = None,
    ) -> None:
        self.store = store
        self.jobs = jobs
        self.required_versions = dict(required_versions or {})
        if study.settings.precision != "auto":
            self.required_versions["precision"] = study.settings.precision
        self.available_outputs: StoredOutputs = {}  # of complete jobs, at their paths or restorable
        self.pending_jobs: set[Job] = set()
        self.valid_outputs: set[Artifact] = set()  # at their paths, even if their job is pending
        self.plugin_checker = PluginFileChecker(study)
        self.forced_jobs = forced_jobs
        self._result_ids: dict[Job, str] = {}
        self._current_versions: Versions = {}
        for job in jobs:
            self._current_versions |= get_current_versions(job)

        existing_outputs = self._find_existing_outputs()
        # An artifact that was built from other pixels than the shards now contain is stale.
        self.required_versions |= sum_pixel_checksums(
            {
                artifact: stored.metadata
                for artifact, stored in existing_outputs.items()
                if artifact.job not in forced_jobs
            }
        ).items()
        existing_outputs = {
            artifact: stored
            for artifact, stored in existing_outputs.items()
            if self._meets_requirements(artifact.job, stored.metadata)
        }
        self._retained_versions = _collect_versions(existing_outputs, forced_jobs)
        for job in jobs:
            self._classify_job(job, existing_outputs)
        self._invalidate_outdated_inputs()

    def _meets_requirements(self, job: Job, metadata: ArtifactMetadata) -> bool:
        versions = _get_stored_versions(job, metadata)
        if any(versions.get(key, value) != value for key, value in self.required_versions.items()):
            return False
        return not self.plugin_checker.list_changed_files(metadata.lineage)

    def _find_existing_outputs(self) -> StoredOutputs:
        """Return the finished outputs that are at their paths and have the expected cache keys."""
        outputs = {}
        for job in self.jobs:
            if job.cache_policy is CachePolicy.DOWNLOAD:
                continue
            for artifact in job.outputs:
                metadata = self.store.get_metadata(artifact.path)
                if (
                    metadata
                    and metadata.result_id
                    and metadata.part == artifact.part
                    and metadata.cache_key == artifact.cache_key
                    and self._meets_requirements(job, metadata)
                ):
                    outputs[artifact] = StoredArtifact(artifact.path, metadata)
        return outputs

    def collect_retained_versions(self, excluded_jobs: Collection[Job]) -> VersionSets:
        """Return the versions among the outputs of complete jobs other than `excluded_jobs`."""
        return _collect_versions(self.available_outputs, excluded_jobs)

    def _list_upstream_ids(self, job: Job) -> list[str]:
        """An upstream job whose result is not yet known has the ID ""."""
        return [self._result_ids.get(upstream, "") for upstream in job.tracked_jobs]

    def _classify_job(self, job: Job, existing_outputs: StoredOutputs) -> None:
        if job.cache_policy is CachePolicy.DOWNLOAD:
            if not all(artifact.path.exists() for artifact in job.outputs):
                self.pending_jobs.add(job)
            return
        upstream_ids = self._list_upstream_ids(job)
        outputs = {
            artifact: stored
            for artifact in job.outputs
            if (stored := existing_outputs.get(artifact))
            and stored.metadata.upstream_ids == upstream_ids
        }
        if outputs and job.cache_policy is CachePolicy.PROTECTED:
            # Exclude files that another training run with the same cache key left behind.
            result_id = next(iter(outputs.values())).metadata.result_id
            outputs = {
                artifact: stored
                for artifact, stored in outputs.items()
                if stored.metadata.result_id == result_id
            }
        self.valid_outputs.update(outputs)
        if job in self.forced_jobs:
            self.pending_jobs.add(job)
            return
        if not self._is_complete(job, outputs) and job.cache_policy.is_restorable:
            outputs = self._find_cached_outputs(job, upstream_ids) if all(upstream_ids) else {}
        if self._is_complete(job, outputs):
            self.available_outputs |= outputs
            self._result_ids[job] = next(iter(outputs.values())).metadata.result_id
        else:
            self.pending_jobs.add(job)
        if job.cache_policy is CachePolicy.DERIVED and all(upstream_ids):
            self._result_ids.setdefault(job, job.compute_result_id(upstream_ids))

    def _is_complete(self, job: Job, outputs: StoredOutputs) -> bool:
        """A protected job may lack outputs, unless their metadata records an unfinished run."""
        if len(outputs) == len(job.outputs):
            return True
        if job.cache_policy is not CachePolicy.PROTECTED or not outputs:
            return False
        if not all(stored.is_own for stored in outputs.values()):
            return False
        other_paths = (artifact.path for artifact in job.outputs if artifact not in outputs)
        other_metadata = filter(None, map(self.store.get_metadata, other_paths))
        return all(metadata.result_id for metadata in other_metadata)

    def _is_compatible(self, job: Job, stored: StoredArtifact, fallback: Versions) -> bool:
        """Compare each version with the retained outputs, or with `fallback` if they lack it."""
        metadata = stored.metadata
        if not stored.is_own and not (
            job.cache_policy.is_shared
            and self.plugin_checker.is_verified(metadata.lineage, metadata.cache_key)
        ):
            return False
        return self._meets_requirements(job, metadata) and all(
            (self._retained_versions.get(key) or {fallback.get(key, value)}) == {value}
            for key, value in _get_stored_versions(job, metadata).items()
        )

    def _find_cached_outputs(self, job: Job, upstream_ids: list[str]) -> StoredOutputs:
        """This study's artifacts may be from any release. Another study's must be current."""
        is_protected = job.cache_policy is CachePolicy.PROTECTED
        outputs_by_result: dict[str | None, StoredOutputs] = defaultdict(dict)
        for artifact in job.outputs:
            for stored in self.store.find_copies(artifact):
                outputs = outputs_by_result[stored.metadata.result_id if is_protected else None]
                fallback = {} if stored.is_own else self._current_versions
                if (
                    artifact not in outputs
                    and stored.metadata.upstream_ids == upstream_ids
                    and self._is_compatible(job, stored, fallback)
                    and stored.is_intact()
                ):
                    outputs[artifact] = stored
        best_outputs = max(outputs_by_result.values(), key=len, default={})
        if not self._is_complete(job, best_outputs):
            return {}
        for key, values in _collect_versions(best_outputs).items():
            self._retained_versions[key] |= values
        return best_outputs

    def _invalidate_outdated_inputs(self) -> None:
        """Rebuild an input of a pending job if that job can read only its current revision."""
        for job in reversed(self.jobs):
            if job not in self.pending_jobs:
                continue
            for upstream in job.upstream_jobs:
                stored = (
                    self.available_outputs.get(upstream.output)
                    if upstream.requires_current_revision
                    else None
                )
                if stored and stored.metadata.revision != upstream.revision:
                    self.pending_jobs.add(upstream)
                    for artifact in upstream.outputs:
                        del self.available_outputs[artifact]

    def find_base_artifact(self, job: Job) -> StoredArtifact | None:
        """Return the stored artifact from which a pending job can reuse the most results."""
        if job in self.forced_jobs or not (reuse_key := job.compute_reuse_key()):
            return None
        upstream_ids = set(self._list_upstream_ids(job))

        def count_overlap(stored: StoredArtifact) -> int:
            return len(upstream_ids.intersection(stored.metadata.upstream_ids))

        def is_usable(stored: StoredArtifact) -> bool:
            stored_versions = _get_stored_versions(job, stored.metadata)
            return (
                get_current_versions(job).items() <= stored_versions.items()
                and self._is_compatible(job, stored, self._current_versions)
                and stored.is_intact()
            )

        candidates = filter(count_overlap, self.store.find_by_reuse_key(job.output, reuse_key))
        return next(filter(is_usable, sorted(candidates, key=count_overlap, reverse=True)), None)

    def list_covered_jobs(self, job: Job) -> list[Job]:
        """Return the upstream jobs whose results the base artifact of `job` already includes."""
        base_artifact = self.find_base_artifact(job)
        covered_ids = set(base_artifact.metadata.upstream_ids if base_artifact else ())
        return [
            upstream
            for upstream in job.tracked_jobs
            if self._result_ids.get(upstream) in covered_ids
        ]

    def list_required_jobs(self, target_jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield the pending `target_jobs` and their pending dependencies, dependents first."""
        required_jobs = set(target_jobs)
        for job in reversed(self.jobs):
            if job in required_jobs and job in self.pending_jobs:
                required_jobs.update(job.upstream_jobs)
                yield job
