"""Behavioural tests for thread use of Snakemake's undocumented attributes."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support.helpers import (
    PLUGIN_CONFIG,
    build_snakemake_command,
    count_planned_jobs,
    parse_job_counts,
    read_visible_files,
    run_command,
    run_snakemake_command,
)

from parafovea.io.tables import read_csv
from parafovea.project import PACKAGE, PROJECT

ROOT = Path("results/plain")
TABLE = str(ROOT / "tables/learning.csv")


def test_only_the_adapter_uses_snakemake_internals():
    files = [*PACKAGE.rglob("*.py"), *PROJECT.glob("workflow/**/*.smk")]
    pattern = r"(from|import) snakemake\b|\bworkflow\.(?!snakefile\b)[a-z_]"
    matches = {file.name for file in files if re.search(pattern, file.read_text())}
    assert matches == {"snakemake_adapter.py", "slurm_patches.py"}


def test_no_hooks_option_uses_current_settings(study_directory):
    config = PLUGIN_CONFIG | {"systems": {"dim": PLUGIN_CONFIG["systems"]["dim"]}}
    run_snakemake_command(config, study_directory, TABLE, "--no-hooks")
    assert {row["system"] for row in read_csv(Path(TABLE))} == {"dim"}


def test_module_keeps_rerun_triggers_of_parent_rules(study_directory):
    config = PLUGIN_CONFIG | {"systems": {"dim": PLUGIN_CONFIG["systems"]["dim"]}}
    text = f"""
module study:
    snakefile: {str(PROJECT / "workflow/Snakefile")!r}
    config: {config!r}

use rule * from study as study_*

use rule train from study as study_train with:
    threads: 2

rule mine:
    input: {TABLE!r}
    output: "mine.txt"
    params: label=config["label"]
    shell: "(echo {{params.label}}; cat {{input}}) > {{output}}"
"""
    Path("Snakefile").write_text(text)
    for label in ("first", "second"):
        output = run_command(
            sys.executable, "-m", "snakemake", "mine", "-c1", "--config", f"label={label}"
        )
        assert Path("mine.txt").read_text().startswith(label)
    assert parse_job_counts(output) == {"mine": 1} and ",same," not in Path("mine.txt").read_text()


def test_scheduler_keeps_one_timer(study_directory):
    Path("Snakefile").write_text(f"""
import threading

module study:
    snakefile: {str(PROJECT / "workflow/Snakefile")!r}
    config: {PLUGIN_CONFIG!r}

use rule * from study as study_*

onsuccess:
    timers = [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]
    print("timers", sum(not timer.finished.is_set() for timer in timers))

rule mine:
    output: "{{number}}.txt"
    shell: "touch {{output}}"
""")
    output = run_command(
        sys.executable, "-m", "snakemake", *(f"{index}.txt" for index in range(8)), "-c1"
    )
    assert re.search(r"^timers [01]$", output, re.M), output


@pytest.mark.parametrize(
    "removal",
    [
        "del JobScheduler._schedule_reevalutation",
        "del DAG.file2jobs",
    ],
)
def test_reports_missing_patched_attribute(study_directory, removal):
    program = f"""
from snakemake.cli import main
from snakemake.dag import DAG
from snakemake.scheduling.job_scheduler import JobScheduler
{removal}
main()
"""
    output = run_command(
        sys.executable,
        "-c",
        program,
        *build_snakemake_command(PLUGIN_CONFIG, study_directory)[3:],
        status=1,
    )
    assert f"{removal.partition('.')[2]}`, which Parafovea depends on" in output


def test_supports_braces_in_working_and_cache_directories(study_directory, monkeypatch):
    directory = study_directory.rename(study_directory.with_name("b {1}"))
    monkeypatch.chdir(directory)
    monkeypatch.setenv("PARAFOVEA_CACHE", str(directory / "cache"))
    Path(TABLE).unlink()
    assert parse_job_counts(run_snakemake_command(PLUGIN_CONFIG, directory, TABLE)) == {"table": 1}
    assert count_planned_jobs({"runs": 1}, directory)["download_vgg16"] == 1


def test_finished_run_keeps_lock_of_other_study(study_directory):
    lock_path = Path(".snakemake/locks/other/0.output.lock")
    lock_path.parent.mkdir(parents=True)
    lock_path.write_text("results/other/manifest.csv")
    run_snakemake_command(PLUGIN_CONFIG, study_directory)
    assert lock_path.exists()


def test_targets_and_forcing_by_rule_and_by_file(study_directory):
    assert count_planned_jobs(PLUGIN_CONFIG, study_directory, "statistics", TABLE) == {}
    assert count_planned_jobs(PLUGIN_CONFIG, study_directory, "--forcerun", "statistics") == {
        "statistics": 1,
        "report_page": 1,
    }
    forced_counts = count_planned_jobs(
        PLUGIN_CONFIG,
        study_directory,
        "all",
        "--forcerun",
        str(ROOT / "networks/small/dim/run-0/history.h5"),
    )
    assert (forced_counts["train"], forced_counts["evaluate"], forced_counts["report_page"]) == (
        1,
        1,
        1,
    )


def test_keeps_networks_of_unscheduled_jobs(study_directory):
    before = read_visible_files(ROOT / "networks")
    run_snakemake_command(PLUGIN_CONFIG, study_directory, "--forceall", "--until", "select")
    assert read_visible_files(ROOT / "networks") == before
    assert list(ROOT.glob("replaced/**/learning.csv"))  # outdated tables are archived at once


def test_rule_graph_of_finished_study_has_every_stage(study_directory):
    graph = run_snakemake_command(PLUGIN_CONFIG, study_directory, "--rulegraph")
    assert all(f'"{rule}"' in graph for rule in ("select", "render_1", "train", "report_page"))


def test_rule_directives_are_set_and_overridable(study_directory):
    output = run_snakemake_command(
        PLUGIN_CONFIG | {"runs": 2}, study_directory, "-n", "--set-resources", "train:runtime=7"
    )
    job = re.search(r"rule train:.*?resources:[^\n]*", output, re.S)[0]
    assert "log: results/plain/logs/train/small/" in job and "runtime=7" in job
    assert "mem_mb=" in job and "gpu" not in job
    assert "gpu=1" in run_snakemake_command(
        PLUGIN_CONFIG | {"runs": 2, "device": "auto"}, study_directory, "-n"
    )


EXECUTOR = '''
"""A cluster on which the study file is deleted while jobs are queued."""
import subprocess
from pathlib import Path

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings

common_settings = CommonSettings(
    non_local_exec=True, implies_no_shared_fs=False, job_deploy_sources=False,
    auto_deploy_default_storage_provider=False, init_seconds_before_status_checks=0,
)


class Executor(RemoteExecutor):
    def run_job(self, job):
        Path("study.yaml").unlink(missing_ok=True)
        code = subprocess.call(self.format_job_exec(job), shell=True)
        info = SubmittedJobInfo(job)
        self.report_job_submission(info)
        (self.report_job_error if code else self.report_job_success)(info)

    async def check_active_jobs(self, active_jobs):
        for job in ():
            yield job

    def cancel_jobs(self, active_jobs):
        pass
'''


@pytest.fixture
def run_on_cluster(study_directory, monkeypatch):
    package = study_directory / "plugins/snakemake_executor_plugin_waiting"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(EXECUTOR)
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=":")
    options = ["--executor", "waiting", "--jobs", "1", "--seconds-between-status-checks", "1"]
    return lambda target, *extra: run_command(
        *build_snakemake_command(PLUGIN_CONFIG, study_directory, target, *options, *extra)
    )


def test_local_rule_is_not_submitted(run_on_cluster):
    Path(TABLE).unlink()
    run_on_cluster(TABLE)
    assert Path(TABLE).exists() and Path("study.yaml").exists()  # a queued job would delete it


def test_cluster_jobs_do_not_read_study_file(run_on_cluster):
    shutil.rmtree(ROOT)
    run_on_cluster(str(ROOT / "manifest.csv"), "--config", "runs=3")
    assert (ROOT / "manifest.csv").exists() and not Path("study.yaml").exists()
