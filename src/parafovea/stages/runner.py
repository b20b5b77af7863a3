"""Run a job: verify its inputs, call its entry point and record its outputs."""

from parafovea import plugins
from parafovea.jobs import CachePolicy, Job
from parafovea.stages.input_checks import check_user_files, verify_inputs
from parafovea.stages.output_metadata import (
    hash_job_plugins,
    record_plugin_files,
    write_final_metadata,
    write_initial_metadata,
)


def _call_entry_point(job: Job) -> None:
    # Imported lazily, so that jobs such as figures do not import torch.
    plugins.load_callable(f"parafovea.stages.{job.entry_point}")(job)


def run_job(job: Job) -> None:
    if job.cache_policy is CachePolicy.DOWNLOAD:
        _call_entry_point(job)
        return
    lineage, input_identities = verify_inputs(job)
    write_initial_metadata(job, lineage)
    plugins.unload_all()
    initial_hashes = hash_job_plugins(job, plugins.find_referenced_files)

    _call_entry_point(job)

    check_user_files(job)
    lineage = record_plugin_files(job, lineage, initial_hashes)
    write_final_metadata(job, lineage, input_identities)
