"""Plan one invocation of a study: find the pending jobs, check them, and prepare their paths."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.io.files import FORMAT_VERSION
from parafovea.io.locks import hold_lock
from parafovea.jobs import Artifact, CachePolicy, Job, list_all_jobs
from parafovea.jobs.images import list_shard_artifacts
from parafovea.jobs.lineage import PIXELS_PREFIX
from parafovea.jobs.sources import SelectionJob
from parafovea.migrations import format1_metadata, format2_metadata
from parafovea.planner import growth, hypothesis_record, preflight_checks, study_state
from parafovea.planner.artifact_store import (
    ArtifactStore,
    StoredArtifact,
    copy_artifact,
    list_artifact_paths,
)
from parafovea.planner.disk_space import check_disk_space
from parafovea.planner.input_hashing import PreviousInvocation, fingerprint_inputs
from parafovea.planner.resample_fallback import iter_resample_obstacles
from parafovea.planner.sample_record import record_first_samples
from parafovea.planner.staleness import StalenessAnalysis, Versions
from parafovea.study import plugin_copies
from parafovea.study.model import InvocationState, Study
from parafovea.study.paths import StudyPaths
from parafovea.study.recorded_defaults import TEST_ONLY, WITHOUT_RESAMPLES, get_training_defaults
from parafovea.study.settings import Settings, resolve_settings
from parafovea.study.stored_manifest import find_intact_manifest

RESULTS_DIRECTORY = Path("results")


def lock_study(study_paths: StudyPaths) -> AbstractContextManager[None]:
    message = f"{study_paths.root} is in use by another run. Wait for it to end."
    return hold_lock(study_paths.lock_file, message)


@dataclass(frozen=True)
class ExecutionPlan:
    """The jobs to run, and the file operations that must precede them."""

    jobs_to_run: list[Job]
    artifacts_to_archive: list[Artifact]
    artifacts_to_delete: list[Artifact]
    artifacts_to_restore: dict[Artifact, StoredArtifact]
    base_artifacts: dict[Job, StoredArtifact]


def _create_invocation_id() -> str:
    timestamp = f"{datetime.now():%Y-%m-%d-%H%M%S.%f}"[:-3]
    return f"{timestamp}-{os.getpid()}"


def _format_artifact_counts(artifacts: Iterable[Artifact]) -> str:
    """Count artifacts by display name. All files of one network count as one."""
    items: set[tuple[str, Job | Artifact]] = set()
    for artifact in artifacts:
        job = artifact.job
        items.add(
            (job.display_name, job if job.cache_policy is CachePolicy.PROTECTED else artifact)
        )
    counts = Counter(name for name, _ in items)
    return "; ".join(f"{name}: {count:,}" for name, count in sorted(counts.items()))


def _upgrade_completed_jobs(analysis: StalenessAnalysis) -> None:
    completed_jobs = (job for job in analysis.jobs if job not in analysis.pending_jobs)
    format2_metadata.upgrade_metadata(
        [job for job in completed_jobs if job.cache_policy is not CachePolicy.DERIVED]
    )


class Planner:
    """Only the last step, which applies the plan, modifies the study's directory."""

    def __init__(
        self,
        config: Mapping[str, Any],
        results_directory: Path = RESULTS_DIRECTORY,
        study_files: Sequence[Path] = (),
        file_config: Mapping[str, Any] | None = None,
    ) -> None:
        """`file_config` is `config` as the `study_files` give it, without the command line."""
        self.config = config
        study_paths = StudyPaths(results_directory / resolve_settings(config).name)
        stored_state = None
        previous = None
        if study_paths.state_file.exists():
            stored_state = study_state.read_state(study_paths.state_file)
            previous = study_state.get_previous_invocation(stored_state, study_paths)
        self._is_older_format = bool(stored_state and stored_state["format"] < FORMAT_VERSION)
        defaults: dict[str, Any] = {"codec": Settings.codec}
        defaults |= study_state.read_defaults(stored_state, study_paths)
        settings = resolve_settings(config, defaults)
        self._manifest = find_intact_manifest(study_paths)
        grown_settings = growth.add_earlier_test_sizes(settings, self._manifest, study_paths)
        study = self._build_study(grown_settings, study_paths, stored_state, previous)
        if settings.replace and grown_settings != settings and not self._base_manifest:
            # Other settings replace the manifest, so its earlier sizes no longer apply.
            study = self._build_study(settings, study_paths, stored_state, previous)
        for backbone in study.trained_backbones.values():
            key, values = get_training_defaults(backbone, settings.paper)
            defaults[key] = values | defaults.get(key, {})
        if not settings.dataset.test_only:
            defaults[TEST_ONLY] = False
        file_settings = None
        with suppress(ParafoveaError):  # a file may leave required keys to the command line
            if file_config:
                file_settings = resolve_settings(
                    {**file_config, "name": settings.name}, defaults
                ).to_stored_config()
        previous_invocation = study_state.parse_invocation(stored_state)
        previous_files = previous_invocation.study_files
        previous_study = None
        if previous:
            previous_study = Study(
                previous.settings, previous.fingerprints, study_paths, previous_invocation
            )
        self._record = hypothesis_record.update_hypothesis_record(
            study, previous_study, self._store
        )
        invocation = replace(
            study.invocation,
            encoding_groups=self._group_renderings(study),
            defaults=defaults,
            study_files=sorted({*previous_files, *map(os.path.relpath, study_files)}),
            file_settings=file_settings,
            withdrawn_hypotheses=hypothesis_record.list_withdrawn_rows(study, self._record),
        )
        self.study = replace(study, invocation=invocation)
        self._resample_notes: list[str] = []
        if stored_state:
            self._omit_unavailable_resamples(resolve_settings(config, defaults | WITHOUT_RESAMPLES))
        self.jobs = list_all_jobs(self.study)
        self.targets = [job for job in self.jobs if job.is_target]
        self.analysis: StalenessAnalysis

    def _build_study(
        self,
        settings: Settings,
        study_paths: StudyPaths,
        stored_state: dict[str, Any] | None,
        previous: PreviousInvocation | None,
    ) -> Study:
        """Fingerprint the inputs, open the store, and relate `settings` to the stored manifest."""
        fingerprints = fingerprint_inputs(settings, previous, study_paths)
        study = Study(settings, fingerprints, study_paths)
        unwritten_metadata = format1_metadata.build_missing_metadata(study, stored_state)
        self._store = ArtifactStore(study_paths, unwritten_metadata)
        split_sizes = growth.find_stored_split_sizes(settings, self._manifest, self._store)
        study = replace(study, invocation=InvocationState(_create_invocation_id(), split_sizes))
        self._base_manifest = growth.find_base_manifest(study, self._manifest, self._store)
        if not self._base_manifest:
            return study
        revision = int(self._base_manifest.metadata.lineage["selection"])
        return replace(study, invocation=replace(study.invocation, base_manifest_revision=revision))

    def _omit_unavailable_resamples(self, fallback: Settings) -> None:
        """`fallback` has only the resamples that the user's config asks for."""
        settings = self.study.settings
        backbones = dict(settings.backbones)
        names = [name for name in backbones if backbones[name] != fallback.backbones[name]]
        for name, obstacle in iter_resample_obstacles(self.study, self._store, names):
            backbones[name] = fallback.backbones[name]
            self._resample_notes.append(
                f"The intervals of {name} do not cover training images. Its resamples were "
                f"omitted, because {obstacle}. To require them, set its resample_count."
            )
        if self._resample_notes:
            self.study = replace(self.study, settings=replace(settings, backbones=backbones))

    def _group_renderings(self, study: Study) -> list[list[str]]:
        """Renderings that lack the same shards share one job, which encodes each image once."""
        groups = defaultdict(list)
        for name, transform in study.renderings.items():
            if transform.needs_codec:
                copies = map(self._store.find_copies, list_shard_artifacts(study, name))
                groups[tuple(map(bool, copies))].append(name)
        return list(groups.values())

    def find_pending_jobs(
        self, forced_jobs: Collection[Job] = (), requested_jobs: Collection[Job] = ()
    ) -> None:
        """Find the pending jobs. `asked_for` are required in addition to the study's targets."""
        forced_jobs = set(forced_jobs)
        required_versions: Versions = {}
        while True:
            self.analysis = StalenessAnalysis(
                self.study, self._store, self.jobs, forced_jobs, required_versions
            )
            if not self.study.settings.replace:
                return
            # With `replace`, whatever would fail a preflight check is rebuilt too.
            jobs = set(self.analysis.list_required_jobs([*self.targets, *requested_jobs]))
            conflicts = preflight_checks.find_version_conflicts(self.analysis, jobs)
            new_versions = {key: value for key, (_, value) in conflicts.items()}
            missing_artifacts = self._select_missing_artifacts(self._collect_inputs(jobs))
            incomplete_jobs = {artifact.job for artifact in missing_artifacts}
            if new_versions.items() <= required_versions.items() and incomplete_jobs <= forced_jobs:
                return
            required_versions = required_versions | new_versions
            forced_jobs = forced_jobs | incomplete_jobs

    def _collect_inputs(self, jobs: Iterable[Job]) -> dict[Artifact, Job]:
        """Map each input of `jobs` to a job that reads it."""
        return {
            artifact: job
            for job in jobs
            for artifact in job.iter_required_inputs(self.analysis.list_covered_jobs(job))
        }

    def _select_missing_artifacts(self, inputs: Mapping[Artifact, Job]) -> dict[Artifact, Job]:
        """Return the `inputs` that are missing although their protected job is complete."""
        return {
            artifact: job
            for artifact, job in inputs.items()
            if artifact.job.cache_policy is CachePolicy.PROTECTED
            and artifact.job not in self.analysis.pending_jobs
            and artifact not in self.analysis.available_outputs
        }

    def build_plan(
        self, jobs: Collection[Job], requested_jobs: Collection[Job] = ()
    ) -> ExecutionPlan:
        """Return the plan for running `jobs`, or raise if a preflight check fails."""
        study = self.study
        analysis = self.analysis
        jobs = dict.fromkeys(jobs)
        retained = {
            artifact: stored
            for artifact, stored in analysis.available_outputs.items()
            if artifact.job not in jobs
        }
        in_place = (stored for artifact, stored in retained.items() if stored.path == artifact.path)
        preflight_checks.check_artifact_integrity(self._store, in_place)
        if not study.settings.replace:
            preflight_checks.check_protected_artifacts(study, analysis)
        if self._manifest and self._base_manifest:
            growth.check_image_supply(study, self._manifest)
        inputs = self._collect_inputs(jobs)
        preflight_checks.check_missing_artifacts(self._select_missing_artifacts(inputs))
        preflight_checks.check_version_conflicts(study, analysis, jobs)
        preflight_checks.check_missing_inputs(study, jobs)
        retained_inputs = (retained[artifact] for artifact in inputs if artifact in retained)
        preflight_checks.check_artifact_integrity(
            self._store, retained_inputs, hash_large_files=True
        )

        to_restore = {
            artifact: stored
            for artifact, stored in retained.items()
            if stored.path != artifact.path
            and (
                stored.is_own
                or artifact in inputs
                or artifact.job.is_target
                or artifact.job in requested_jobs
            )
        }
        replaced_jobs = {*jobs, *(artifact.job for artifact in to_restore)}
        if study.settings.replace:
            replaced_jobs |= analysis.pending_jobs

        def must_archive(artifact: Artifact) -> bool:
            job = artifact.job
            # A stale file is archived even if this invocation stops before its job.
            is_stale = job in analysis.pending_jobs and artifact not in analysis.valid_outputs
            return (
                job.cache_policy is not CachePolicy.DOWNLOAD
                and (job in replaced_jobs or is_stale)
                and (artifact in to_restore or artifact not in retained)
                and artifact.path.exists()
            )

        stale = [output for job in self.jobs for output in filter(must_archive, job.outputs)]
        to_delete = [item for item in stale if item.job in jobs and self._is_disposable(item)]
        to_archive = [item for item in stale if item not in to_delete]
        bases = {job: stored for job in jobs if (stored := analysis.find_base_artifact(job))}
        return ExecutionPlan(list(jobs), to_archive, to_delete, to_restore, bases)

    def _is_disposable(self, artifact: Artifact) -> bool:
        """Return whether it is an unedited table or figure that this release can draw again."""
        if self.study.settings.replace or artifact.job.cache_policy is not CachePolicy.DERIVED:
            return False
        metadata = self._store.get_metadata(artifact.path)
        return bool(
            metadata
            and metadata.revision == artifact.job.revision
            and StoredArtifact(artifact.path, metadata).is_intact()
        )

    def list_notes(self, plan: ExecutionPlan) -> list[str]:
        """Return notes for the user on missing inputs, and on archived and restored artifacts."""
        missing_plugin_files = {
            path
            for stored in self.analysis.available_outputs.values()
            for path in self.analysis.plugin_checker.list_missing_files(stored.metadata.lineage)
        }
        lines = [
            f"{path} was not found, and counts as unchanged since the last run."
            for path in [*self.study.fingerprints.missing_paths, *sorted(missing_plugin_files)]
        ]
        lines += self._resample_notes
        test_sizes = self.study.settings.dataset.test_sizes
        if (
            test_sizes
            and self._base_manifest
            and SelectionJob.get_or_create(self.study) in plan.jobs_to_run
        ):
            lines.append(
                f"The test set grows from {test_sizes[-2]:,} to {test_sizes[-1]:,} images per "
                "class. Stored images and predictions are reused, which the time estimate ignores."
            )
        if plan.artifacts_to_archive:
            lines.append(
                f"Replaced, and moved to {self.study.paths.archive_directory} "
                "until `parafovea clean` "
                f"({_format_artifact_counts(plan.artifacts_to_archive)})."
            )
        if plan.artifacts_to_restore:
            counts = _format_artifact_counts(plan.artifacts_to_restore)
            lines.append(f"Taken from stored work, and not made again ({counts}).")
        return lines

    def _write_format1_metadata(self) -> None:
        unwritten_metadata = self._store.unwritten_metadata
        for path, metadata in unwritten_metadata.items():
            metadata.write_sidecar(path)
        for artifact, stored in self.analysis.available_outputs.items():
            if artifact.job.keeps_backup and stored.path in unwritten_metadata:
                backup_path = self.study.paths.backup_directory / artifact.path.name
                copy_artifact(stored.path, backup_path, stored.metadata)

    def _prepare_growth(self) -> None:
        """Back up the manifest that selection extends, and upgrade the metadata of its results."""
        study = self.study
        manifest = self._base_manifest
        if not manifest or SelectionJob.get_or_create(study) not in self.analysis.pending_jobs:
            return
        if manifest.path != study.paths.manifest_backup_file:
            copy_artifact(manifest.path, study.paths.manifest_backup_file, manifest.metadata)
        if self._is_older_format:  # the networks get their pixel checksums from the initial shards
            settings = replace(study.settings, dataset=study.settings.dataset.initial)
            initial_study = replace(study, settings=settings)
            analysis = StalenessAnalysis(initial_study, self._store, list_all_jobs(initial_study))
            _upgrade_completed_jobs(analysis)
            self._store.clear_metadata_cache()

    def _move_artifacts(self, plan: ExecutionPlan) -> dict[Path, Path]:
        """Archive and restore artifacts, and return the new path of each by its old path."""
        invocation_id = self.study.invocation.invocation_id
        new_paths = {}
        network_directories = set()
        for artifact in plan.artifacts_to_delete:
            artifact.path.unlink()
        for artifact in plan.artifacts_to_archive:
            new_paths[artifact.path] = self._store.archive_artifact(artifact.path, invocation_id)
            if artifact.job.cache_policy is CachePolicy.PROTECTED:
                network_directories.add(artifact.path.parent)
        for directory in network_directories:
            for path in list_artifact_paths(directory):  # checkpoints that are no longer requested
                new_paths[path] = self._store.archive_artifact(path, invocation_id)
        for artifact, stored in plan.artifacts_to_restore.items():
            source = replace(stored, path=new_paths.get(stored.path, stored.path))
            self._store.restore_artifact(source, artifact.path)
            new_paths[stored.path] = artifact.path
        return new_paths

    def _upgrade_metadata(self) -> None:
        if self._is_older_format or any(
            artifact.job.writes_images and stored.metadata.pixel_checksum is None
            for artifact, stored in self.analysis.available_outputs.items()
        ):
            _upgrade_completed_jobs(self.analysis)

    def apply_plan(self, plan: ExecutionPlan) -> Study:
        """Move the artifacts of `plan`, then save and return the study as its jobs will load it."""
        check_disk_space(plan.jobs_to_run)
        hypothesis_record.save_hypothesis_record(self.study, self._record, self.analysis)
        record_first_samples(self.study, self._manifest, self._store)
        plugin_copies.copy_study_plugins(self.study)
        self._write_format1_metadata()
        self._prepare_growth()
        new_paths = self._move_artifacts(plan)
        self._upgrade_metadata()
        versions = self.analysis.collect_retained_versions(excluded_jobs=set(plan.jobs_to_run))
        invocation = replace(
            self.study.invocation,
            forced_jobs=sorted(map(str, self.analysis.forced_jobs)),
            precision=min(map(str, versions.get("precision", ())), default=None),
            lineage={
                str(key): min(values)
                for key, values in versions.items()
                if str(key).startswith(PIXELS_PREFIX)
            },
            base_artifact_paths={
                str(job): str(new_paths.get(stored.path, stored.path))
                for job, stored in plan.base_artifacts.items()
            },
        )
        study = replace(self.study, invocation=invocation)
        study_state.save_study(study)
        return study
