"""The real workflow, through Snakemake."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from safetensors.numpy import load
from support.helpers import (
    REFERENCE_ONLY,
    TINY_CONFIG,
    build_snakemake_command,
    count_planned_jobs,
    parse_job_counts,
    run_snakemake_command,
)

from parafovea.io.tables import read_csv
from parafovea.jobs.figure_specs import list_figures
from parafovea.orchestration.job_logs import JobStatusReader
from parafovea.planner.study_state import load_study

CONFIG = TINY_CONFIG | {
    "experiments": ["generalization", "scotoma", "window_conflict"],
    "quality_images": 2,
    "shards": 1,
}


@pytest.fixture(scope="module")
def workflow_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a stüdy")
    run_snakemake_command(CONFIG, directory)
    return directory


def test_study_runs_to_report(workflow_directory):
    study = load_study(workflow_directory / "results/tiny")
    for figure in list_figures(study):
        pdf = study.paths.get_figure_file(figure.name).read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf  # editable text
    page = study.paths.report_file.read_text()
    assert page.count("<img") == len(list(list_figures(study))) == 17
    assert "generated scenes" in page and not re.search(r'(src|href)="http', page)
    assert len(read_csv(study.paths.get_table_file("image_quality"))) == 4 * 13
    log_path = study.paths.get_log_file("train", "small", "reference", 1)
    assert "epoch 6/6" in log_path.read_text()
    reader = JobStatusReader(log_path)
    reader.read_updates()
    assert reader.progress == 1
    for row in read_csv(study.paths.get_table_file("sigmas")):
        assert float(row["ssim_matched"]) == pytest.approx(float(row["ssim_target"]), abs=0.02)


def test_renderings_do_not_depend_on_shards_or_processes(workflow_directory, evaluated_study):
    assert evaluated_study.settings.shards == 2
    assert (
        evaluated_study.paths.manifest_file.read_bytes()
        == (workflow_directory / "results/tiny/manifest.csv").read_bytes()
    )
    expected_rows, actual_rows = (
        read_csv(root / "tables/sigmas.csv")
        for root in (evaluated_study.paths.root, workflow_directory / "results/tiny")
    )
    assert [float(row["ssim_target"]) for row in expected_rows] == pytest.approx(
        [float(row["ssim_target"]) for row in actual_rows], abs=1e-3
    )


def test_second_run_does_nothing_without_snakemake_cache(workflow_directory):
    assert "Nothing to be done" in run_snakemake_command(CONFIG, workflow_directory)
    shutil.rmtree(workflow_directory / ".snakemake")
    assert "Nothing to be done" in run_snakemake_command(
        CONFIG, workflow_directory, "--workflow-profile", "none"
    )


def test_dry_run_lists_jobs_affected_by_change(workflow_directory):
    added_counts = count_planned_jobs(CONFIG | {"runs": 3}, workflow_directory)
    assert (added_counts["train"], added_counts["evaluate"], added_counts["render"]) == (4, 12, 0)
    changed_config = CONFIG | {"backbones": {"small": CONFIG["backbones"]["small"] | {"lr": 0.5}}}
    assert "backbones.small.lr" in run_snakemake_command(
        changed_config, workflow_directory, fails=True
    )
    replaced_counts = count_planned_jobs(
        changed_config, workflow_directory, "--config", "replace=true"
    )
    assert (replaced_counts["train"], replaced_counts["evaluate"], replaced_counts["render"]) == (
        8,
        12,
        0,
    )
    assert "train" not in count_planned_jobs(
        CONFIG | {"shards": 2, "experiments": ["glaucoma"]}, workflow_directory
    )
    assert count_planned_jobs(CONFIG, workflow_directory, "--forceall")["train"] == 8
    assert "Nothing to be done" in run_snakemake_command(CONFIG, workflow_directory)


def test_deleted_figure_needs_one_job_and_no_torch(workflow_directory):
    figure = "results/tiny/figures/small/scotoma.pdf"
    (workflow_directory / figure).unlink()
    assert parse_job_counts(run_snakemake_command(CONFIG, workflow_directory, figure)) == {
        "figure": 1
    }
    assert "Nothing to be done" in run_snakemake_command(CONFIG, workflow_directory)
    modules = "stages.figure stages.report stages.statistics stages.table cli.main "
    modules += "figures.samples figures.training figures.quality figures.windows"
    imports = ", ".join(f"parafovea.{name}" for name in modules.split())
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imports}; assert 'torch' not in sys.modules"],
        check=True,
    )


def test_snakefile_imports_no_numpy_or_pillow():
    check = "import sys, parafovea.orchestration.pipeline; "
    check += "assert not {'numpy', 'PIL'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_killed_training_resumes_to_same_weights(tmp_path):
    config = (
        TINY_CONFIG
        | REFERENCE_ONLY
        | {"runs": 1, "shards": 1, "backbones": {"small": {"epochs": 60, "checkpoints": [2]}}}
    )
    run_directory = tmp_path / "results/tiny/networks/small/reference/run-0"
    target = "results/tiny/networks/small/reference/run-0/history.h5"
    with subprocess.Popen(
        build_snakemake_command(config, tmp_path, target), start_new_session=True
    ) as process:
        while not list(run_directory.glob("unfinished/*/epoch-2.safetensors")):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    run_snakemake_command(config, tmp_path, "--unlock")
    assert "resuming after epoch" in run_snakemake_command(config, tmp_path, target)
    resumed = [
        load((run_directory / f"epoch-{epoch}.safetensors").read_bytes()) for epoch in (0, 2, 60)
    ]
    shutil.rmtree(run_directory)
    run_snakemake_command(config, tmp_path, target)
    for epoch, weights in zip((0, 2, 60), resumed, strict=True):
        expected = load((run_directory / f"epoch-{epoch}.safetensors").read_bytes())
        assert all((expected[name] == weights[name]).all() for name in expected)
