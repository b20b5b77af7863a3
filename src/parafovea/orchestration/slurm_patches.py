"""Patches of Snakemake's remote executor and of its SLURM plugin."""

import os
import re
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from typing import Any

PLUGIN_MODULE = "snakemake_executor_plugin_slurm"
PATCHED_NAMES = ("query_job_status", "delete_slurm_environment", "get_submit_command")
CLIENT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_PREDICATE_ATTRIBUTE = "_parafovea_should_resubmit_job"

type ResubmissionPredicate = Callable[[list[str], str | None], bool]
type StateNormalizer = Callable[[Any, Any], Awaitable[Any]]


def apply_patches(
    workflow: Any, should_resubmit_job: ResubmissionPredicate, normalize_states: StateNormalizer
) -> None:
    """Patch the remote executor, and the SLURM plugin if it is loaded.

    If `should_resubmit_job(output_paths, slurm_job_id)` is true, a failed job is resubmitted
    without incrementing `attempt`. `normalize_states(states, query_queue)` rewrites the states
    that SLURM reports before the plugin reads them.
    """
    setattr(workflow, _PREDICATE_ATTRIBUTE, should_resubmit_job)
    _patch_error_reporting()
    _patch_cancellation()
    if plugin := sys.modules.get(PLUGIN_MODULE):
        _patch_submission(plugin)
        _patch_status_query(plugin, workflow, normalize_states)


@cache
def _patch_error_reporting() -> None:
    from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

    original = RemoteExecutor.report_job_error

    def report_job_error(executor: Any, info: Any, *arguments: Any, **options: Any) -> None:
        predicate = getattr(executor.workflow, _PREDICATE_ATTRIBUTE, None)
        if predicate and predicate(list(map(str, info.job.output)), info.external_jobid):
            info.job._attempt -= 1  # the scheduler increments it again
            executor.workflow.scheduler.error_callback(info.job)  # logs no error
        else:
            original(executor, info, *arguments, **options)

    RemoteExecutor.report_job_error = report_job_error


@cache
def _patch_cancellation() -> None:
    """`active_jobs` lacks the jobs whose submission or status query is in progress."""
    from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

    def cancel_all_jobs(executor: Any) -> None:
        cancelled_jobs = list(executor.active_jobs)
        executor.cancel_jobs(cancelled_jobs)
        executor.shutdown()  # which waits for those submissions and queries
        executor.cancel_jobs([job for job in executor.active_jobs if job not in cancelled_jobs])

    RemoteExecutor.cancel = cancel_all_jobs


@cache
def _patch_submission(plugin: Any) -> None:
    delete_variables = plugin.delete_slurm_environment
    build_command = plugin.get_submit_command

    def delete_slurm_environment() -> None:
        """Inside a SLURM job, keep the variables by which sbatch reaches the controller."""
        retained = {name: os.environ[name] for name in CLIENT_VARIABLES if name in os.environ}
        delete_variables()
        os.environ.update(retained)

    def get_submit_command(
        *arguments: Any, failed_nodes: Iterable[str] = (), **options: Any
    ) -> Any:
        """sacct's node list may be "None assigned", which is no argument for --exclude."""
        node_lists = {line.strip() for text in list(failed_nodes) for line in text.splitlines()}
        valid_lists = {text for text in node_lists if re.fullmatch(r"[\w.,\[\]-]+", text)}
        return build_command(*arguments, failed_nodes=valid_lists, **options)

    plugin.delete_slurm_environment = delete_slurm_environment
    plugin.get_submit_command = get_submit_command


def _patch_status_query(plugin: Any, workflow: Any, normalize_states: StateNormalizer) -> None:
    original = plugin.job_status_query.query_job_status

    async def query_job_status(command: str, logger: Any) -> tuple[Any, Any]:
        states, seconds = await original(command, logger)
        if states is None:
            return {}, 0.0  # given None, the plugin drops its active jobs and never ends

        async def query_queue() -> Any:
            if command.startswith("squeue"):
                return states
            executor = workflow.scheduler._executor
            squeue_command = plugin.query_job_status_squeue(executor.run_uuid)
            if clusters := ",".join(executor._submitted_job_clusters):
                squeue_command += f" --clusters {shlex.quote(clusters)}"
            return (await original(squeue_command, logger))[0]

        return states and await normalize_states(states, query_queue), seconds

    plugin.query_job_status = query_job_status
