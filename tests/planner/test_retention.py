"""No result is lost to corrupt or deleted files, replacement, `clean` or concurrent runs."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.file_corruption import flip_bit, sort_rows, truncate_file
from support.helpers import (
    PLUGIN_CONFIG,
    build_snakemake_command,
    count_planned_jobs,
    list_pending_jobs,
    plan_study,
    read_visible_files,
    run_snakemake_command,
    run_study,
)
from typer.testing import CliRunner

from parafovea.cli.main import app
from parafovea.errors import ParafoveaError
from parafovea.jobs import get_job_by_key
from parafovea.planner import artifact_store
from parafovea.planner.planning import lock_study
from parafovea.stages.runner import run_job
from parafovea.study.paths import StudyPaths

ROOT = Path("results/plain")
RUN_DIRECTORY = ROOT / "networks/small/dim/run-0"
TWO_RUNS = PLUGIN_CONFIG | {"runs": 2}


def test_a_sorted_manifest_is_detected_and_restored_without_the_dataset(study_directory):
    manifest = ROOT / "manifest.csv"
    original = manifest.read_bytes()
    sort_rows(manifest)
    output = run_snakemake_command(TWO_RUNS, study_directory, fails=True)
    assert f"{manifest} was edited" in output and "delete the file" in output
    assert "Traceback" not in output
    manifest.unlink()
    shutil.rmtree("scenes")
    assert "Nothing to be done" in run_snakemake_command(PLUGIN_CONFIG, study_directory)
    assert manifest.read_bytes() == original


@pytest.mark.parametrize("corrupt_file", [truncate_file, flip_bit])
def test_reports_the_path_of_any_corrupt_artifact(study_directory, corrupt_file):
    for name in (
        "images/dim/shard-0.h5",
        "networks/small/dim/run-0/epoch-2.safetensors",
        "networks/small/dim/run-0/history.h5",
        "experiments/generalization/small/dim.h5",
        "tables/accuracy.csv",
        "figures/mosaic.png",
    ):
        path = ROOT / name
        original = path.read_bytes()
        corrupt_file(path)
        with pytest.raises(
            ParafoveaError, match=f"{name} was edited or truncated: checksum mismatch"
        ):
            list_pending_jobs(PLUGIN_CONFIG, study_directory)
        path.write_bytes(original)
    assert list_pending_jobs(PLUGIN_CONFIG, study_directory) == []


def test_a_large_file_is_hashed_when_a_job_is_about_to_read_it(study_directory, monkeypatch):
    monkeypatch.setattr(artifact_store, "ALWAYS_HASHED_BYTES", 0)
    flip_bit(ROOT / "images/dim/shard-0.h5")
    assert list_pending_jobs(PLUGIN_CONFIG, study_directory) == []
    with pytest.raises(ParafoveaError, match="shard-0.h5 was edited"):
        list_pending_jobs(TWO_RUNS, study_directory)


def test_a_job_detects_an_input_edited_after_planning(study_directory):
    start, plan = plan_study(TWO_RUNS, study_directory)
    study = start.apply_plan(plan)
    sort_rows(ROOT / "manifest.csv")
    with pytest.raises(ParafoveaError, match="manifest.csv was edited"):
        run_job(get_job_by_key(study, ("train", "small", "dim", "1")))


@pytest.mark.parametrize("name", ["provenance/study.json", "images/dim/.shard-0.h5.receipt"])
def test_reports_an_empty_state_or_metadata_file_with_a_remedy(study_directory, name):
    (ROOT / name).write_text("")
    with pytest.raises(ParafoveaError, match=rf"{name}.* is damaged. Restore it, or delete"):
        list_pending_jobs(PLUGIN_CONFIG, study_directory)
    (ROOT / name).unlink()
    assert list_pending_jobs(PLUGIN_CONFIG, study_directory) == []


def test_a_network_with_a_missing_file_is_retrained_only_on_request(study_directory):
    for name in ("epoch-1.safetensors", "history.h5"):
        (RUN_DIRECTORY / name).unlink()
    assert count_planned_jobs(PLUGIN_CONFIG, study_directory) == {}
    assert "train" not in count_planned_jobs(
        PLUGIN_CONFIG | {"experiments": ["generalization", "scotoma"]}, study_directory
    )
    all_checkpoints = PLUGIN_CONFIG | {"experiments": {"scotoma": {"checkpoints": "all"}}}
    output = run_snakemake_command(all_checkpoints, study_directory, fails=True)
    assert f"{RUN_DIRECTORY}/epoch-1.safetensors, for evaluate scotoma small dim" in output
    assert [
        key
        for key in list_pending_jobs(all_checkpoints | {"replace": True}, study_directory)
        if key[0] == "train"
    ] == [("train", "small", "dim", "0")]
    assert count_planned_jobs(
        PLUGIN_CONFIG, study_directory, str(RUN_DIRECTORY / "history.h5")
    ) == {"train": 1}


def test_rejects_a_checkpoint_that_was_not_saved(study_directory):
    config = PLUGIN_CONFIG | {"backbones": {"small": {"epochs": 3, "checkpoints": [2]}}}
    run_study(config | {"replace": True}, study_directory, "evaluate")
    assert sorted(read_visible_files(RUN_DIRECTORY)) == [
        *(f"epoch-{e}.safetensors" for e in (0, 2, 3)),
        "history.h5",
    ]
    with pytest.raises(ParafoveaError, match="backbones.small.checkpoints"):
        list_pending_jobs(PLUGIN_CONFIG | {"backbones": {"small": {"epochs": 3}}}, study_directory)


def read_results(root):
    return {
        name: content
        for name, content in read_visible_files(root).items()
        if name.startswith(("networks", "exp", "manifest"))
    }


def test_archived_networks_are_restored_after_a_failed_replacement(study_directory):
    before = read_results(ROOT)
    typo = PLUGIN_CONFIG | {"backbones": {"small": {"epochs": 2, "lr": 2e30}}, "replace": True}
    output = run_snakemake_command(typo, study_directory, fails=True)
    assert "became NaN" in output and "Replaced" in output and "networks: 2" in output
    assert not list(RUN_DIRECTORY.glob("epoch*"))
    assert "networks: 2" in run_snakemake_command(
        PLUGIN_CONFIG, study_directory, str(ROOT / "manifest.csv")
    )
    assert read_results(ROOT) == before


def test_archived_results_are_restored_after_a_completed_replacement(study_directory):
    before = read_results(ROOT)
    run_study(PLUGIN_CONFIG | {"seed": 1, "replace": True}, study_directory, "evaluate")
    other = read_results(ROOT)
    for config, expected in ((PLUGIN_CONFIG, before), (PLUGIN_CONFIG | {"seed": 1}, other)):
        assert not {key[0] for key in list_pending_jobs(config, study_directory)} & {
            "select",
            "render",
            "train",
            "evaluate",
        }
        run_study(config, study_directory, "evaluate")
        assert read_results(ROOT) == expected


def test_an_interrupted_forceall_loses_nothing(study_directory):
    before = read_results(ROOT)
    command = build_snakemake_command(PLUGIN_CONFIG, study_directory, "--forceall")
    with subprocess.Popen(
        command, stderr=subprocess.STDOUT, stdout=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stdout if line.startswith("[select] done"))
        run.terminate()
        run.communicate()
    run_study(PLUGIN_CONFIG, study_directory, "evaluate")
    assert read_results(ROOT) == before


def test_nothing_is_replaced_if_the_dataset_is_missing(study_directory):
    shutil.rmtree("scenes")
    before = read_results(ROOT)
    assert "scenes, for" in run_snakemake_command(
        PLUGIN_CONFIG, study_directory, "--forceall", fails=True
    )
    with pytest.raises(ParafoveaError, match="were not found"):
        list_pending_jobs(PLUGIN_CONFIG | {"seed": 1, "replace": True}, study_directory)
    assert read_results(ROOT) == before


def test_clean_lists_before_it_deletes_and_keeps_used_files(study_directory):
    faster = {
        "backbones": {"small": {"epochs": 1}},
        "systems": {"dim": PLUGIN_CONFIG["systems"]["dim"]},
    }
    run_study(PLUGIN_CONFIG | faster | {"replace": True}, study_directory, "evaluate")
    (ROOT / "figures/mine.png").write_text("my own")
    before = read_visible_files(ROOT)
    output = CliRunner().invoke(app, ["clean", str(ROOT)]).output
    assert (
        "replaced" in output and "networks/small/same/run-0" in output and "Nothing was" in output
    )
    assert before.items() <= read_visible_files(ROOT).items()
    assert CliRunner().invoke(app, ["clean", str(ROOT), "--yes"]).exit_code == 0
    assert not any(
        (ROOT / name).exists() for name in ("replaced", "images/same", "networks/small/same")
    )
    assert (ROOT / "figures/mine.png").exists()
    assert not {key[0] for key in list_pending_jobs(PLUGIN_CONFIG | faster, study_directory)} & {
        "render",
        "train",
        "evaluate",
    }


def test_delete_all_output_also_deletes_images(study_directory):
    run_snakemake_command(PLUGIN_CONFIG, study_directory, "--delete-all-output")
    retained_prefixes = "provenance", "config", "plugins"
    assert [
        name for name in read_visible_files(ROOT) if not name.startswith(retained_prefixes)
    ] == []


def test_each_study_has_its_own_lock(study_directory):
    with lock_study(StudyPaths(ROOT)):
        run_snakemake_command(
            PLUGIN_CONFIG | {"name": "other"}, study_directory, "results/other/manifest.csv"
        )
        assert "in use by another run" in run_snakemake_command(
            TWO_RUNS, study_directory, fails=True
        )
        assert count_planned_jobs(TWO_RUNS, study_directory)["train"] == 2
        with pytest.raises(ParafoveaError, match="in use"):
            CliRunner().invoke(app, ["clean", str(ROOT)], catch_exceptions=False)
