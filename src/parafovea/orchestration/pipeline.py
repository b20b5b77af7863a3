"""Connect a study to the Snakefile: the planner selects the jobs, and Snakemake runs them."""

import atexit
import gc
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.io.files import describe_error
from parafovea.jobs import Artifact, CachePolicy, Job, get_job_by_key
from parafovea.orchestration import cluster, fork_server, termination
from parafovea.orchestration.plan_text import format_plan
from parafovea.orchestration.rule_job import RuleJob
from parafovea.orchestration.runtime_estimator import Machine, RuntimeEstimator
from parafovea.orchestration.snakemake_adapter import SnakemakeAdapter
from parafovea.planner.planning import Planner, lock_study
from parafovea.planner.study_state import load_study
from parafovea.project import PROJECT
from parafovea.study.config_files import merge_configs, read_study_file
from parafovea.study.model import Study
from parafovea.study.settings import SECTION_LIMITS, resolve_settings

INVOCATIONS_KEY = "parafovea_invocations"  # in a cluster job's config: [root, invocation ID] pairs
PLAN_FILE_VARIABLE = "PARAFOVEA_PLAN_FILE"  # if set, write the plan to this path and exit
BOOTSTRAP_SCRIPT = PROJECT / "workflow/scripts/bootstrap.py"
# Called before execution, with the estimator of the scheduled jobs and all pending jobs.
EXECUTION_CALLBACKS: list[Callable[[RuntimeEstimator, set[Job]], None]] = []

log = logging.getLogger(__name__)


@contextmanager
def _exit_without_traceback() -> Iterator[None]:
    try:
        yield
    except (ParafoveaError, OSError) as error:
        raise SystemExit(f"Error: {describe_error(error)}") from None


def _read_configs(
    adapter: SnakemakeAdapter, config: Mapping[str, Any]
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return the user's raw config with and without the values of --config."""
    if adapter.is_module:
        return config, config
    file_config: dict[str, Any] = {}
    for path in adapter.config_files:
        file_config = merge_configs(file_config, read_study_file(path))
    defaults = {} if adapter.config_files else read_study_file(PROJECT / "config/config.yaml")
    user_config = merge_configs(file_config, adapter.command_line_config)
    return merge_configs(defaults, user_config, tuple(SECTION_LIMITS)), file_config


def get_or_create_pipeline(workflow: Any, config: Mapping[str, Any]) -> Pipeline:
    """Return the pipeline for the Snakefile's globals `workflow` and `config`."""
    gc.set_threshold(100_000)  # a large DAG is millions of objects, and none is garbage
    adapter = SnakemakeAdapter(workflow)
    # One entry each time that the Snakefile is parsed, which a parent workflow may do repeatedly.
    pipelines: list[Pipeline] = adapter.shared_state.setdefault("pipelines", [])
    with _exit_without_traceback():
        adapter.check_internals()
        if adapter.is_main_process:
            pipeline = _get_main_pipeline(adapter, config, pipelines)
        else:
            for name in (termination.MAIN_PID_VARIABLE, fork_server.ADDRESS_VARIABLE):
                os.environ.pop(name, None)  # inherited from the submitting host
            root, invocation_id = adapter.overwrite_config[INVOCATIONS_KEY][len(pipelines)]
            pipeline = Pipeline(adapter, load_study(Path(root), invocation_id))
    pipelines.append(pipeline)
    return pipeline


def _get_main_pipeline(
    adapter: SnakemakeAdapter, config: Mapping[str, Any], pipelines: Iterable[Pipeline]
) -> Pipeline:
    config, file_config = _read_configs(adapter, config)
    settings = resolve_settings(config)
    for pipeline in pipelines:
        if pipeline.study.settings.name == settings.name:
            if resolve_settings(pipeline.planner.config) != settings:
                raise ParafoveaError(f"Two different studies have the name {settings.name!r}.")
            return pipeline
    planner = Planner(config, study_files=adapter.config_files, file_config=file_config)
    return Pipeline(adapter, planner.study, planner)


def _matches_key(pattern: Sequence[str], key: Sequence[str]) -> bool:
    """A part of `pattern` in braces is a wildcard."""
    return all("{" in part or part == value for part, value in zip(pattern, key, strict=False))


def _is_protected(job: Job) -> bool:
    return job.cache_policy is CachePolicy.PROTECTED


class Pipeline:
    """What the rules of one study call, and the hooks around Snakemake's DAG construction."""

    def __init__(
        self, adapter: SnakemakeAdapter, study: Study, planner: Planner | None = None
    ) -> None:
        """A cluster job has no `planner`, as the main process has done the planning."""
        self.adapter = adapter
        self.study = study
        self.resubmissions = adapter.shared_state.setdefault(
            "resubmissions", cluster.ResubmissionPolicy()
        )
        if planner is not None:
            self.planner: Planner = planner
            adapter.wrap_build_dag(self._before_build_dag, self._after_build_dag)

    # Used by the rules

    @cached_property
    def shell_command(self) -> str:
        python = "python" if self.adapter.uses_conda else sys.executable
        root = str(self.study.paths.root)
        command = shlex.join(
            [python, str(BOOTSTRAP_SCRIPT), root, self.study.invocation.invocation_id]
        )
        return command.replace("{", "{{").replace("}", "}}") + " {threads} {params.job:q}"

    def list_targets(self, wildcards: Any) -> list[str]:
        artifacts = [artifact for job in self.planner.targets for artifact in job.outputs]
        return self.list_paths(artifacts, ())

    def declare_job(self, *key: str) -> RuleJob:
        """`key` is a stage and its arguments, with wildcards in braces."""
        with _exit_without_traceback():
            return RuleJob(self, key)

    def get_job(self, key: list[str]) -> Job:
        if not self.adapter.is_main_process:
            return get_job_by_key(self.study, key)
        if not (job := self.study.job_cache.get(tuple(key))):
            raise ParafoveaError(f"The study {self.study.settings.name} has no {' '.join(key)}.")
        return job

    def list_paths(self, artifacts: list[Artifact], upstream_jobs: Iterable[Job]) -> list[str]:
        """Return the paths that Snakemake needs as inputs of a job that reads `artifacts`.

        `upstream_jobs` are the producers of all the job's inputs.
        """
        if not self.adapter.is_main_process:
            return []  # the job checks its inputs itself
        if not self.adapter.has_executor:  # the whole DAG, except downloads, which studies share
            return [
                str(artifact.path)
                for artifact in artifacts
                if artifact.job.cache_policy is not CachePolicy.DOWNLOAD
            ]
        # Snakemake is slow with thousands of edges to networks, so redundant ones are omitted.
        pending_jobs = self.planner.analysis.pending_jobs
        awaited_jobs: set[Job] = set()
        if any(_is_protected(artifact.job) for artifact in artifacts):
            for job in upstream_jobs:
                if job in pending_jobs:
                    awaited_jobs.update(job.tracked_jobs)
        input_paths = []
        for artifact in artifacts:
            job = artifact.job
            if job not in awaited_jobs and (job in pending_jobs or artifact.path.exists()):
                input_paths.append(str(artifact.path))
                if _is_protected(job):
                    awaited_jobs.add(job)
        return input_paths

    @cached_property
    def _has_gpu(self) -> bool:
        return self.adapter.on_cluster or bool(shutil.which("nvidia-smi"))

    def select_environment(self, wildcards: Any) -> str:
        device = self.study.settings.device
        needs_cuda = device == "cuda" or (device == "auto" and self._has_gpu)
        return str(PROJECT / f"workflow/envs/{'cuda' if needs_cuda else 'cpu'}.yaml")

    # Before and after Snakemake builds its DAG

    @cached_property
    def _artifacts_by_path(self) -> dict[str, Artifact]:
        jobs = self.planner.jobs
        return {str(artifact.path): artifact for job in jobs for artifact in job.outputs}

    @cached_property
    def _key_patterns_by_rule(self) -> dict[str, Sequence[str]]:
        return self.adapter.get_job_keys(self.shell_command)

    def _find_artifacts(self, files: Iterable[str]) -> list[Artifact]:
        return [self._artifacts_by_path[file] for file in files if file in self._artifacts_by_path]

    def _find_jobs(self, rules: set[str], files: Iterable[str] = ()) -> set[Job]:
        jobs = {artifact.job for artifact in self._find_artifacts(files)}
        for rule in rules & self._key_patterns_by_rule.keys():
            pattern = self._key_patterns_by_rule[rule]
            jobs.update(job for job in self.planner.jobs if _matches_key(pattern, job.key))
        return jobs

    def _before_build_dag(self) -> None:
        adapter = self.adapter
        planner = self.planner
        request = adapter.get_request()
        with _exit_without_traceback():
            adapter.check_dag_internals()
        adapter.use_lock_subdirectory(self.study.settings.name)
        if not adapter.has_executor:
            return
        with _exit_without_traceback():
            if not adapter.is_dry_run:
                exit_stack = ExitStack()
                atexit.register(exit_stack.close)
                exit_stack.enter_context(lock_study(self.study.paths))
                adapter.remove_stale_locks()
            self._requested_jobs = self._find_jobs(request.target_rules, request.target_files)
            forced_jobs = self._find_jobs(request.forced_rules, request.forced_files)
            planner.find_pending_jobs(forced_jobs, self._requested_jobs)
            # A target that is a deleted output of a protected job forces that job.
            incomplete_jobs = {
                artifact.job
                for artifact in self._find_artifacts(request.target_files)
                if _is_protected(artifact.job)
                and artifact not in planner.analysis.available_outputs
            }
            if incomplete_jobs:
                forced_jobs = forced_jobs | (incomplete_jobs - planner.analysis.pending_jobs)
                planner.find_pending_jobs(forced_jobs, self._requested_jobs)
        pending_jobs = planner.analysis.pending_jobs
        current_files = set()
        stale_files = []
        for file, artifact in self._artifacts_by_path.items():
            if artifact.job not in pending_jobs:
                current_files.add(file)
            elif artifact.path.exists():
                stale_files.append(file)
        current_rules = [
            rule
            for rule in request.target_rules & self._key_patterns_by_rule.keys()
            if not self._find_jobs({rule}) & pending_jobs
        ]
        adapter.mark_up_to_date(current_files, current_rules)
        adapter.force_files(stale_files)

    def _after_build_dag(self) -> None:
        adapter = self.adapter
        planner = self.planner
        if not adapter.has_executor:
            return
        scheduled_jobs = self._find_jobs(set(), adapter.list_scheduled_outputs())
        with _exit_without_traceback():
            ordered_jobs = [job for job in planner.jobs if job in scheduled_jobs]
            plan = planner.build_plan(ordered_jobs, self._requested_jobs)
            warnings = planner.list_notes(plan)
            if adapter.on_cluster:
                raw_defaults = adapter.get_raw_default_resources()
                warnings += cluster.list_time_limit_warnings(plan.jobs_to_run, raw_defaults)
            machine = Machine(adapter.core_count, self._has_gpu, adapter.on_cluster)
            estimator = RuntimeEstimator(self.study, plan.jobs_to_run, machine)
            if plan_path := os.environ.get(PLAN_FILE_VARIABLE):
                Path(plan_path).write_text(format_plan(estimator, warnings), encoding="utf-8")
                raise SystemExit(0)
            for warning in warnings:
                log.warning("%s", warning)
            if adapter.is_dry_run:
                return
            planner.apply_plan(plan)
            adapter.disable_io_cache()
            for callback in EXECUTION_CALLBACKS:
                callback(estimator, planner.analysis.pending_jobs)
            self._prepare_execution(has_jobs=bool(plan.jobs_to_run))
        if adapter.on_cluster:
            self._prepare_cluster_execution()

    def _prepare_execution(self, has_jobs: bool) -> None:
        adapter = self.adapter
        adapter.patch_scheduler_timer()
        os.environ[termination.MAIN_PID_VARIABLE] = str(os.getpid())
        if not adapter.is_module:  # the parent workflow keeps Snakemake's handling of signals
            termination.handle_termination_signals()
            adapter.keep_sigterm_handler()
        can_fork = fork_server.IS_SUPPORTED and not adapter.deploys_software
        if has_jobs and can_fork and "fork_server_pid" not in adapter.shared_state:
            command = [sys.executable, BOOTSTRAP_SCRIPT, "--serve"]
            adapter.shared_state["fork_server_pid"] = fork_server.launch_server(command)

    def _list_all_pipelines(self) -> list[Pipeline]:
        return self.adapter.shared_state["pipelines"]

    def _prepare_cluster_execution(self) -> None:
        invocations = [
            [str(pipeline.study.paths.root), pipeline.study.invocation.invocation_id]
            for pipeline in self._list_all_pipelines()
        ]
        config_path = self.study.paths.get_invocation_file(
            self.study.invocation.invocation_id
        ).with_suffix(".yaml")
        self.adapter.freeze_cluster_config({INVOCATIONS_KEY: invocations}, config_path)
        self.adapter.patch_cluster_executor(
            self._should_resubmit_job, self.resubmissions.normalize_states
        )

    def _should_resubmit_job(self, output_paths: list[str], slurm_job_id: str | None) -> bool:
        jobs = (
            artifact.job
            for pipeline in self._list_all_pipelines()
            for artifact in pipeline._find_artifacts(output_paths)
        )
        return self.resubmissions.should_resubmit_job(next(jobs, None), slurm_job_id)
