"""Access to the undocumented attributes of Snakemake's workflow, DAG and scheduler.

Snakemake's hooks do not run in a module or with --no-hooks, and its rerun triggers use
modification times. tests/orchestration/test_snakemake_adapter.py covers each use.
"""

import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml

from parafovea.errors import ParafoveaError
from parafovea.orchestration import slurm_patches

SCHEDULER_CLASS = "scheduling.job_scheduler.JobScheduler"
TIMER_METHOD = "_schedule_reevalutation"  # sic


@dataclass(frozen=True)
class TargetRequest:
    """The rule names and paths that the command line targets or forces."""

    target_rules: set[str]
    target_files: set[str]
    forced_rules: set[str]
    forced_files: set[str]


class SnakemakeAdapter:
    """Wraps the `workflow` object of one Snakemake process."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._has_cluster_option = _has_cluster_option()

    def check_internals(self) -> None:
        """Raise if a name that a patch replaces is missing, as the patch would have no effect."""
        import snakemake.scheduling.job_scheduler
        from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

        scheduler_names = [
            f"{SCHEDULER_CLASS}.{name}" for name in (TIMER_METHOD, "exit_gracefully")
        ]
        _require_attributes(snakemake, "snakemake", *scheduler_names)
        _require_attributes(
            self._workflow,
            "snakemake",
            "_build_dag",
            "config_settings.configfiles",
            "config_settings.config_args",
        )
        _require_attributes(
            RemoteExecutor, "snakemake_interface_executor_plugins", "report_job_error", "cancel"
        )
        if cli := sys.modules.get("snakemake.cli"):
            _require_attributes(cli, "snakemake", "args_to_api")
        if self.on_cluster and (plugin := sys.modules.get(slurm_patches.PLUGIN_MODULE)):
            _require_attributes(plugin, slurm_patches.PLUGIN_MODULE, *slurm_patches.PATCHED_NAMES)

    def check_dag_internals(self) -> None:
        """As `check_internals`, for the objects that exist once the Snakefile has been parsed."""
        dag_names = ("file2jobs", "targetfiles", "targetrules", "forcefiles")
        _require_attributes(self._workflow.dag, "snakemake", *dag_names)
        if type(self._workflow.persistence).__name__ != "DbPersistence":
            _require_attributes(self._workflow.persistence, "snakemake", "_lockdir")

    @property
    def shared_state(self) -> dict[str, Any]:
        """Persists when the Snakefile is parsed several times, as a module can be."""
        return vars(self._workflow).setdefault("_parafovea", {})

    @property
    def is_main_process(self) -> bool:
        """False in a cluster job, which parses the Snakefile again."""
        return bool(self._workflow.is_main_process)

    @property
    def is_module(self) -> bool:
        return len(self._workflow.modifier_stack) > 1

    @property
    def uses_conda(self) -> bool:
        methods = self._workflow.deployment_settings.deployment_method
        return any(method.name == "CONDA" for method in methods)

    @property
    def deploys_software(self) -> bool:
        return bool(self._workflow.deployment_settings.deployment_method)

    @property
    def on_cluster(self) -> bool:
        """True also in a dry run for a cluster, and while its environments are built."""
        return self._has_cluster_option or not (self.is_main_process and self._workflow.local_exec)

    @property
    def core_count(self) -> int:
        return int(self._workflow._cores or 1)

    @property
    def has_executor(self) -> bool:
        """True in a dry run too, but not for --dag, --unlock or --delete-all-output."""
        return self._workflow.executor_plugin is not None

    @property
    def is_dry_run(self) -> bool:
        return bool(self._workflow.dryrun or self._workflow.touch)

    @property
    def config_files(self) -> list[Path]:
        return list(self._workflow.config_settings.configfiles)

    @property
    def command_line_config(self) -> dict[str, Any]:
        """The values of --config, with numbers unparsed: Snakemake reads 2024_01 as 202401."""
        settings = self._workflow.config_settings
        raw_values = dict(argument.partition("=")[::2] for argument in settings.config_args or ())
        return {
            key: raw_values.get(key, value) if isinstance(value, int | float) else value
            for key, value in settings.config.items()
        }

    @property
    def overwrite_config(self) -> Mapping[str, Any]:
        """--configfile and --config, as Snakemake merged them."""
        return self._workflow.config_settings.overwrite_config

    def get_default_resources(self) -> dict[str, Any]:
        """Return --default-resources in the form that a rule's `resources` accepts."""
        defaults = self._workflow.resource_settings._parsed_default_resources
        return {name: resource._value for name, resource in defaults.items()}

    def get_raw_default_resources(self) -> dict[str, Any]:
        """Return --default-resources unparsed."""
        defaults = self._workflow.resource_settings._parsed_default_resources
        return {name: resource.raw for name, resource in defaults.items()}

    def freeze_cluster_config(self, extra_config: Mapping[str, Any], path: Path) -> None:
        """Give cluster jobs a copy at `path`, as the user's file may change while they queue."""
        config = _convert_to_builtins({**self.overwrite_config, **extra_config})
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump(config, sort_keys=False))
        self._workflow.config_settings.configfiles = [path.absolute()]
        self._workflow.config_settings.config_args = None

    def get_job_keys(self, command: str) -> dict[str, Sequence[str]]:
        """Map the final name of each rule that runs `command` to its `params.job`."""
        rules = self._workflow.rules
        return {rule.name: rule.params.job for rule in rules if rule.shellcmd == command}

    def wrap_build_dag(self, before: Callable[[], None], after: Callable[[], None]) -> None:
        original = self._workflow._build_dag

        def build_dag() -> None:
            before()
            original()
            after()

        self._workflow._build_dag = build_dag

    def patch_cluster_executor(
        self,
        should_resubmit_job: slurm_patches.ResubmissionPredicate,
        normalize_states: slurm_patches.StateNormalizer,
    ) -> None:
        slurm_patches.apply_patches(self._workflow, should_resubmit_job, normalize_states)

    def patch_scheduler_timer(self) -> None:
        """Keep a single timer. Each finished job would otherwise start an endless chain of them."""
        from snakemake.scheduling.job_scheduler import JobScheduler

        def restart_timer(scheduler: Any, delay: float) -> None:
            if previous_timer := vars(scheduler).get("_timer"):
                previous_timer.cancel()
            scheduler._timer = threading.Timer(delay, scheduler._open_jobs.release)
            scheduler._timer.start()

        setattr(JobScheduler, TIMER_METHOD, restart_timer)

    def keep_sigterm_handler(self) -> None:
        """The scheduler would install its own, which waits for the running jobs to finish."""
        from snakemake.scheduling.job_scheduler import JobScheduler

        handler: Any = signal.getsignal(signal.SIGTERM)
        JobScheduler.exit_gracefully = staticmethod(handler)

    def use_lock_subdirectory(self, name: str) -> None:
        """Snakemake empties its lock directory when any run ends, and reads its path as a glob."""
        persistence = self._workflow.persistence
        if directory := getattr(persistence, "_lockdir", None):
            persistence._lockdir = os.path.relpath(Path(directory, name))
            Path(persistence._lockdir).mkdir(parents=True, exist_ok=True)

    def remove_stale_locks(self) -> None:
        """Call with the study's own lock held: Snakemake's are then those of a killed run."""
        persistence = self._workflow.persistence
        persistence.cleanup_locks()
        if directory := getattr(persistence, "_lockdir", None):
            Path(directory).mkdir(parents=True, exist_ok=True)

    def get_request(self) -> TargetRequest:
        dag = self._workflow.dag
        return TargetRequest(
            target_rules={rule.name for rule in dag.targetrules},
            target_files=set(map(_normalize_path, dag.targetfiles)),
            forced_rules={rule.name for rule in dag.forcerules},
            forced_files=set(map(_normalize_path, dag.forcefiles)),
        )

    def mark_up_to_date(self, files: Collection[str], rules: Collection[str]) -> None:
        """Create no job for `files` or the target `rules`, regardless of modification times."""
        from snakemake.exceptions import MissingRuleException

        dag = self._workflow.dag
        original = dag.file2jobs

        async def file2jobs(file: str, **options: Any) -> Any:
            if file in files:
                raise MissingRuleException(file)
            return await original(file, **options)

        dag.file2jobs = file2jobs
        dag.targetfiles = {file for file in dag.targetfiles if _normalize_path(file) not in files}
        dag.targetrules = {rule for rule in dag.targetrules if rule.name not in rules}

    def force_files(self, files: Iterable[str]) -> None:
        """If the DAG needs one of `files`, run its job although the file exists."""
        self._workflow.dag.forcefiles.update(files)

    def disable_io_cache(self) -> None:
        """Snakemake caches which files existed while it built the DAG."""
        self._workflow.iocache.deactivate()

    def list_scheduled_outputs(self) -> list[str]:
        self._workflow.dag.cleanup()  # removes the jobs beyond --until
        return [str(file) for job in self._workflow.dag.needrun_jobs() for file in job.output]


def run_snakemake(arguments: Sequence[str]) -> int | str:
    """Run Snakemake in this process, and return its exit status or exit message."""
    from snakemake.cli import main

    try:
        main(list(arguments))
    except SystemExit as system_exit:
        return system_exit.code or 0
    return 0


def _require_attributes(owner: Any, package: str, *names: str) -> None:
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise ParafoveaError(
                f"{package} {version(package)} has no `{name}`, which Parafovea depends on. "
                f"Upgrade Parafovea, or install the version of {package} that it was tested with."
            ) from None


def _has_cluster_option() -> bool:
    """Inspect the stack, as the workflow learns its executor only when jobs really run."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "args_to_api":
        frame = frame.f_back
    plugin = frame and frame.f_locals.get("executor_plugin")
    return bool(plugin and not plugin.common_settings.local_exec)


def _normalize_path(file: str) -> str:
    """An absolute target stays absolute, and can only be a download."""
    return os.path.normpath(str(file))


def _convert_to_builtins(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _convert_to_builtins(item) for key, item in value.items()}
    return list(map(_convert_to_builtins, value)) if isinstance(value, list) else value
