"""Snakemake and its SLURM plugin against a mock of SLURM. checks/slurm.sh uses the real one."""

import asyncio
import math
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from support.helpers import REFERENCE_ONLY, TINY_CONFIG, plan_study, run_study

from parafovea.errors import ParafoveaError
from parafovea.orchestration import cluster, resources
from parafovea.project import PROJECT

PROFILE = PROJECT / "profiles/slurm"
NETWORK_DIRECTORY = "results/tiny/networks/small/reference/run-0"
CONFIG = TINY_CONFIG | REFERENCE_ONLY | {"runs": 1, "shards": 1, "image_size": 64}
CONFIG |= {
    "dataset": {"classes": ["coast", "forest"], "per_class": {"train": 2, "val": 2, "test": 2}}
}
# The job with ID n runs nothing, and ends in the state on line n of the file `final_states`.
MOCK_SCRIPTS = {
    "sbatch": f"""echo "$* SLURM_CONF=$SLURM_CONF" >> submitted; n=$(wc -l < submitted); echo $n
        if sed -n ${{n}}p final_states | grep -q saves; then
          mkdir -p {NETWORK_DIRECTORY}/unfinished/a
          echo $n > {NETWORK_DIRECTORY}/unfinished/a/resume.pt
        fi""",
    "sacct": """case "$*" in
        *nodelist*) sed -n $2p final_states | cut -d, -f2;;
        *Reason*) ;;
        *) [ -e outage ] && [ $(echo >> outage; wc -l < outage) -le 5 ] && exit 1
           cut -d, -f1 final_states | nl -w1 -s'|';;
        esac""",
    "sinfo": "true",  # without it the plugin asks squeue, not sacct, for the jobs' states
    "scancel": 'echo "$*" >> cancelled',
    "squeue": "true",
    "scontrol": "true",
    "conda": """case $1 in
        --version) echo conda 26.1.0;;
        info) echo '{"conda_prefix": "/none", "platform": "linux-64"}';;
        config) echo '{"get": {"channel_priority": "strict"}}';;
        env) mkdir -p "${@: -1}";;
        esac""",
    "sacctmgr": "echo my_account",
}


def run_with_slurm_profile(directory, *arguments):
    """Return the arguments of each sbatch call, and Snakemake's output."""
    (directory / "study.yaml").write_text(yaml.safe_dump(CONFIG | {"device": "auto"}))
    (directory / "submitted").write_text("")
    mocks = directory / "mocks"
    mocks.mkdir(exist_ok=True)
    for name, script in MOCK_SCRIPTS.items():
        (mocks / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (mocks / name).chmod(0o755)
    # Cap the plugin's growing interval between status queries.
    program = (
        "import asyncio, sys; from snakemake.cli import main; original_sleep = asyncio.sleep; "
    )
    program += (
        "asyncio.sleep = lambda seconds: original_sleep(min(seconds, 0.05)); main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", program, *arguments, "-s", PROJECT / "Snakefile"]
    result = subprocess.run(
        [*command, "--configfile", "study.yaml", "--profile", PROFILE],
        cwd=directory,
        env=os.environ | {"PATH": f"{mocks}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    return (directory / "submitted").read_text().splitlines(), result.stdout + result.stderr


def parse_option_values(option, calls):
    return [re.search(f"{option}[ =](\\S+)", call)[1] for call in calls]


def test_only_failures_consume_retries_and_runtime_is_capped(tmp_path):
    run_study(CONFIG, tmp_path, until="render")
    resubmitted_states = [
        "PREEMPTED",
        "TIMEOUT,saves",
        "PREEMPTED",
        "TIMEOUT,saves",
        "TIMEOUT,saves",
    ]
    failures = ["TIMEOUT", "CANCELLED by 1000", "OUT_OF_MEMORY", "FAILED"]
    (tmp_path / "final_states").write_text("\n".join(resubmitted_states + failures) + "\n")
    defaults = yaml.safe_load((PROFILE / "config.yaml").read_text())["default-resources"]
    defaults |= {"max_hours_for_gpu": 1.5, "gpu_model_for_gpu": "a100"}
    resource_arguments = [f"{name}={value}" for name, value in defaults.items()]
    calls, output = run_with_slurm_profile(
        tmp_path, f"{NETWORK_DIRECTORY}/history.h5", "--default-resources", *resource_arguments
    )
    assert parse_option_values(" -t", calls) == [
        "16",
        "16",
        "31",
        "31",
        "61",
        "90",
        "90",
        "90",
        "90",
    ], output
    memory = list(map(int, parse_option_values("--mem", calls)))
    assert memory == pytest.approx(
        [memory[0] * 1.5**retry_count for retry_count in (0,) * 6 + (1, 2, 3)], abs=4
    )
    assert set(parse_option_values(" -p", calls)) == {"my_gpu_partition"}
    assert set(parse_option_values("--gpus", calls)) == {"a100:1"}
    assert output.count("without using up a retry") == len(resubmitted_states)
    errors = re.findall(r"SLURM-job .(\d+). failed", output)
    assert {int(number) - len(resubmitted_states) for number in errors} == {1, 2, 3, 4}


def test_survives_node_failures_and_sacct_outage_inside_slurm_job(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "99")
    monkeypatch.setenv("SLURM_CONF", "site.conf")
    (tmp_path / "outage").touch()  # as many failed queries as the plugin makes in one cycle
    (tmp_path / "final_states").write_text("NODE_FAIL,None assigned\nNODE_FAIL,node[1-2]\nFAILED\n")
    calls, output = run_with_slurm_profile(tmp_path, "--until", "unpack", "--retries", "2")
    assert parse_option_values("SLURM_CONF", calls) == ["site.conf"] * 3, output
    assert [re.findall(r"--exclude=(\S+)", call) for call in calls] == [[], [], ["node[1-2]"]]


def test_sighup_during_status_query_cancels_queued_job(tmp_path, monkeypatch):
    monkeypatch.setitem(MOCK_SCRIPTS, "sacct", "kill -HUP $PPID; sleep 1")
    (tmp_path / "final_states").touch()
    _, output = run_with_slurm_profile(tmp_path, "--until", "unpack")
    assert (tmp_path / "cancelled").read_text().split() == ["1"], output


def test_dry_run_shows_cluster_partitions(tmp_path):
    _, output = run_with_slurm_profile(tmp_path, "--dry-run")
    resources_by_rule = dict(re.findall(r"^rule (\w+):.*?resources: (.*?)$", output, re.M | re.S))
    for rule in ("unpack", "select"):
        assert (
            "slurm_partition=my_cpu_partition" in resources_by_rule[rule]
            and " gpu=" not in resources_by_rule[rule]
        )
    for rule in ("render", "train", "evaluate"):
        assert (
            "slurm_partition=my_gpu_partition" in resources_by_rule[rule]
            and " gpu=1" in resources_by_rule[rule]
        )
        assert (
            int(re.search(r"mem_mb=(\d+)", resources_by_rule[rule])[1]) > 4500
        )  # as on the cluster


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="needs a machine with no GPU")
@pytest.mark.parametrize(("executor", "name"), [("slurm", "cuda.yaml"), ("local", "cpu.yaml")])
def test_conda_environment_matches_executor(tmp_path, executor, name):
    _, output = run_with_slurm_profile(
        tmp_path, "--executor", executor, "--use-conda", "--conda-create-envs-only"
    )
    assert set(re.findall(r"\b(?:cpu|cuda)\.yaml", output)) == {name}, output


def test_requeued_preempted_job_is_not_resubmitted():
    policy = cluster.ResubmissionPolicy()

    def normalize_preempted_state(queued):
        async def query_queue():
            return queued

        return asyncio.run(policy.normalize_states({"7": "PREEMPTED"}, query_queue))["7"]

    for queued in (None, {"7": "COMPLETING"}, {"7": "PENDING"}, {"7": "RUNNING"}):
        assert normalize_preempted_state(queued) == "PREEMPTED"
    assert not policy.should_resubmit_job(None, "7")
    assert normalize_preempted_state({"7": "PREEMPTED"}) == "CANCELLED"
    assert policy.should_resubmit_job(None, "7")
    assert not policy.should_resubmit_job(None, "8")


def test_default_max_hours_caps_runtime(tmp_path):
    jobs = plan_study({"preset": "paper2020", "device": "cpu"}, tmp_path, ["select"])[0].jobs
    hours = cluster.parse_max_hours({"slurm_partition": "mine"}, on_gpu=True)
    assert max(resources.compute_time_limit_minutes(job, 4, hours) for job in jobs) == 24 * 60
    warned_stages = [line.split()[1] for line in cluster.list_time_limit_warnings(jobs, {})]
    assert sorted(warned_stages) == ["fixations", "stimuli"]
    assert cluster.list_time_limit_warnings(jobs, {"max_hours": "168"}) == []


@pytest.mark.parametrize(
    "raw_value", ["0", "24h", "2-00:00:00", str(yaml.safe_load("24:00:00")), "nan"]
)
def test_rejects_invalid_max_hours(raw_value):
    with pytest.raises(ParafoveaError, match="plain number of hours"):
        cluster.parse_max_hours({"max_hours": raw_value}, on_gpu=False)


def test_concurrent_local_jobs_fit_in_memory(tmp_path, monkeypatch):
    config = TINY_CONFIG | {"image_size": 256, "backbones": ["resnet18"]}
    job = next(job for job in plan_study(config, tmp_path)[0].jobs if job.stage == "train")
    monkeypatch.setattr(resources, "get_machine_memory_mb", lambda: 32000)
    concurrency = 64 // resources.count_threads(job, core_count=64, on_cluster=False)
    assert concurrency * resources.estimate_memory_mb(job) < 32000
    assert concurrency >= math.floor(32000 / 2 / resources.estimate_memory_mb(job))
