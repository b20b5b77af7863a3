"""No ordinary action yields a stale result, or deletes an artifact that a study requests."""

import shutil
from pathlib import Path

import pytest
import yaml
from support.helpers import (
    PLUGIN_CONFIG,
    list_pending_jobs,
    plan_study,
    read_visible_files,
    run_snakemake_command,
    run_study,
)
from typer.testing import CliRunner

import parafovea
from parafovea.cli.main import app
from parafovea.errors import ParafoveaError

ROOT = Path("results/plain")


def add_systems(**systems):
    return PLUGIN_CONFIG | {"systems": PLUGIN_CONFIG["systems"] | systems}


def test_a_missing_path_does_not_inherit_the_fingerprint_of_a_similar_one(study_directory):
    shutil.copytree("scenes", "a/output")
    a, b = ({"transform": "prerendered", "path": f"{name}/output"} for name in "ab")
    run_study(add_systems(a=a), study_directory, "render")
    for config, setting in (
        (add_systems(a=a, b=b), "systems.b.path"),
        (add_systems(a=b), "systems.a.path"),
        (add_systems(a=a | {"path": "output"}), "systems.a.path"),
        (add_systems(dim={"transform": "typo/mine.py:dim"}), "systems.dim.transform"),
        (
            PLUGIN_CONFIG | {"dataset": PLUGIN_CONFIG["dataset"] | {"path": "typo/scenes"}},
            "dataset.path",
        ),
    ):
        with pytest.raises(ParafoveaError, match=f"{setting}: .* was not found"):
            list_pending_jobs(config, study_directory)


def test_a_missing_path_is_accepted_only_for_its_previous_setting(study_directory):
    Path("mine.py").unlink()
    start, plan = plan_study(PLUGIN_CONFIG, study_directory)
    assert f"{study_directory}/mine.py:dim was not found, and counts as unchanged" in str(
        start.list_notes(plan)
    )
    with pytest.raises(ParafoveaError, match="systems.third.transform: .* was not found"):
        list_pending_jobs(add_systems(third=PLUGIN_CONFIG["systems"]["dim"]), study_directory)


@pytest.mark.parametrize("shard_count", [1, 2])
def test_networks_of_different_renderings_are_not_mixed(study_directory, monkeypatch, shard_count):
    Path("env.py").write_text("import os\nf = lambda images: images * float(os.environ['GAIN'])")
    config = PLUGIN_CONFIG | {
        "name": "env",
        "systems": {"env": {"transform": "env.py:f", "input": "source"}},
    }
    monkeypatch.setenv("GAIN", "1")
    run_study(config, study_directory, "train")
    config |= {"shards": shard_count}
    shutil.rmtree("results/env/images")
    run_study(config | {"runs": 2}, study_directory, "train")

    shutil.rmtree("results/env/images")
    shutil.rmtree("results/env/replaced", ignore_errors=True)
    monkeypatch.setenv("GAIN", "0.5")
    config |= {"runs": 3}
    for _ in range(2):  # the job detects it first, then the planner
        with pytest.raises(ParafoveaError, match="images/env was rendered again"):
            run_study(config, study_directory, "train")
    assert not Path("results/env/networks/small/env/run-2/history.h5").exists()
    assert (
        sum(
            key[0] == "train"
            for key in list_pending_jobs(config | {"replace": True}, study_directory)
        )
        == 3
    )


def test_stale_results_are_archived_and_do_not_load(study_directory):
    old_table = (ROOT / "tables/accuracy.csv").read_bytes()
    blurred = {"transform": "uniform_blur", "sigma": 3, "input": "source"}
    run_study(add_systems(dim=blurred) | {"replace": True}, study_directory, "evaluate")
    assert not (ROOT / "report.html").exists()
    (archive,) = ROOT.glob("replaced/*")
    assert (archive / "tables/accuracy.csv").read_bytes() == old_table
    with pytest.raises(ParafoveaError, match="accuracy.csv is missing"):
        parafovea.load(ROOT).table("accuracy")
    for name in ("tables", "experiments", "networks"):  # as format 2 left its tables
        shutil.copytree(archive / name, ROOT / name, dirs_exist_ok=True)
    results = parafovea.load(ROOT)
    for read in (
        lambda: results.accuracy,
        lambda: results.trials("generalization"),
        lambda: results.figure("small/confusion"),
        lambda: results.network("small", "dim"),
    ):
        with pytest.raises(ParafoveaError, match="made with other settings"):
            read()


def test_load_accepts_tables_without_their_inputs_but_rejects_edited_ones(study_directory):
    for name in ("networks", "experiments", "images"):
        shutil.rmtree(ROOT / name)
    assert len(parafovea.load(ROOT).accuracy) == 3 * 2 * 2
    table = ROOT / "tables/accuracy.csv"
    table.write_text(table.read_text().replace("dim", "mid"))
    with pytest.raises(ParafoveaError, match="accuracy.csv was edited"):
        parafovea.load(ROOT).table("accuracy")


def test_load_accepts_results_whose_deleted_networks_had_replaced_others(study_directory):
    run_study(
        PLUGIN_CONFIG | {"backbones": {"small": {"epochs": 1}}, "replace": True},
        study_directory,
        "table",
    )
    shutil.rmtree(ROOT / "networks")
    assert set(parafovea.load(ROOT).accuracy.epoch) == {0, 1}


def clean_study():
    result = CliRunner().invoke(app, ["clean", str(ROOT), "--yes"], catch_exceptions=False)
    assert result.exit_code == 0


@pytest.mark.parametrize("override", [["runs=1"], ["seed=1", "replace=true"]])
def test_clean_keeps_what_the_study_file_requests(study_directory, override):
    config = PLUGIN_CONFIG | {"runs": 2}
    run_study(config, study_directory, "evaluate")
    run_snakemake_command(
        config, study_directory, str(ROOT / "manifest.csv"), "--config", *override
    )
    Path("study.yaml").rename("elsewhere.txt")
    clean_study()
    assert not {key[0] for key in list_pending_jobs(config, study_directory)} & {
        "render",
        "train",
        "evaluate",
    }


def test_clean_reads_a_study_file_that_was_edited_since_the_run(study_directory):
    run_study(PLUGIN_CONFIG | {"runs": 2}, study_directory, "train")
    run_study(PLUGIN_CONFIG, study_directory, "select")
    Path("mine.yaml").write_text(yaml.safe_dump(PLUGIN_CONFIG | {"runs": 2}))
    clean_study()
    assert (ROOT / "networks/small/dim/run-1/history.h5").exists()
    Path("mine.yaml").write_text(yaml.safe_dump(PLUGIN_CONFIG))
    clean_study()
    assert not (ROOT / "networks/small/dim/run-1").exists()


def test_clean_keeps_files_that_the_user_added_or_edited(study_directory):
    run_study(PLUGIN_CONFIG | {"seed": 1, "replace": True}, study_directory, "select")
    (archive,) = ROOT.glob("replaced/*")
    names = ["notes.txt", "networks/small/dim/run-0/notes.md", "tables/accuracy.csv"]
    for name in names:
        (archive / name).write_text("the user's")
    clean_study()
    assert sorted(read_visible_files(archive)) == sorted(names)
