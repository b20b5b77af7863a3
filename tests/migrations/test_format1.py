"""A format 1 study loads completely, and is never mixed with incompatible results."""

import shutil
from pathlib import Path

import pytest
from support.file_corruption import sort_rows
from support.helpers import (
    PLUGIN_CONFIG,
    count_planned_jobs,
    extract_format1_study,
    list_pending_jobs,
    parse_job_counts,
    read_visible_files,
    run_snakemake_command,
    run_study,
)

from parafovea.errors import ParafoveaError
from parafovea.io.tables import read_csv
from parafovea.jobs import images, presentation
from parafovea.jobs.training import TrainingJob
from parafovea.planner.study_state import load_study
from parafovea.transforms.codec.files import REVISIONS as CODECS

ROOT = Path("results/stored")
COMPUTE_STAGES = {"select", "render", "match", "quality", "train", "evaluate"}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return extract_format1_study(tmp_path)


def list_compute_jobs(config, directory):
    return [
        " ".join(key) for key in list_pending_jobs(config, directory) if key[0] in COMPUTE_STAGES
    ]


def read_results():
    prefixes = ("manifest", "networks", "experiments", "matching", "quality")
    return {
        name: content
        for name, content in read_visible_files(ROOT).items()
        if name.startswith(prefixes)
    }


def test_redraws_only_a_deleted_figure_without_dates_dataset_or_images(config, tmp_path):
    for directory in ("scenes", ROOT / "images"):
        shutil.rmtree(directory)
    figure = ROOT / "figures/tiny/scotoma.pdf"
    figure.unlink()
    before = read_visible_files(ROOT)
    assert load_study(ROOT).classes == ["coast", "forest"]
    assert parse_job_counts(run_snakemake_command(config, tmp_path)) == {"figure": 1}
    changed = {
        name for name, content in before.items() if read_visible_files(ROOT).get(name) != content
    }
    assert figure.exists()
    assert changed <= {"config.yaml", "provenance/study.json", "figures/tiny/scotoma.png"}
    assert count_planned_jobs(config, tmp_path) == {}


def test_saved_settings_are_a_valid_study_file(config, tmp_path):
    assert "Nothing to be done" in run_snakemake_command(
        {}, tmp_path, "-n", "--configfile", ROOT / "config.yaml"
    )


def test_accepts_a_new_experiment_after_a_new_rendering_revision(config, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "RENDERING_REVISION", images.RENDERING_REVISION + 1)
    shutil.rmtree("scenes")
    before = read_results()
    old_rows = read_csv(ROOT / "tables/accuracy.csv")
    config["experiments"]["glaucoma"] = {"levels": [0, 0.5]}
    assert list_compute_jobs(config, tmp_path) == [
        f"evaluate glaucoma tiny {name}" for name in config["systems"]
    ]
    run_study(config, tmp_path)
    rows = read_csv(ROOT / "tables/accuracy.csv")
    assert all(old.items() <= new.items() for old, new in zip(old_rows, rows, strict=False))
    assert len(rows) == len(old_rows) + 3 * 2 * 2
    assert (
        before.items() <= read_results().items()
        and "glaucoma" in (ROOT / "report.html").read_text()
    )
    assert list_compute_jobs(config | {"runs": 3}, tmp_path)[0] == "train tiny reference 2"


def test_rejects_only_jobs_that_would_mix_results(config, tmp_path, monkeypatch):
    monkeypatch.setitem(CODECS, "built-in codec", CODECS["built-in codec"] + 1)
    coarser = {"transform": "parts.py:coarse", "params": {"block": 8}}
    on_reference = config | {"systems": config["systems"] | {"coarser": coarser}}
    assert "render coarser 0" in list_compute_jobs(on_reference, tmp_path)
    textured = config | {"systems": config["systems"] | {"texture": {"transform": "texture"}}}
    for mixing in (textured, config | {"experiments": ["scotoma_before"]}):
        with pytest.raises(ParafoveaError, match="(?s)built-in codec now gives.*replace=true"):
            list_pending_jobs(mixing, tmp_path)
    pending = list_compute_jobs(textured | {"replace": True}, tmp_path)
    assert sum(job.startswith("train") for job in pending) == 8


def test_a_new_training_revision_affects_only_its_own_backbone(config, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingJob, "revision", TrainingJob.revision + 1)
    with pytest.raises(ParafoveaError, match="train tiny .* 2: the stage train now gives"):
        list_pending_jobs(config | {"runs": 3}, tmp_path)
    extended = config | {"backbones": config["backbones"] | {"small": {}}}
    assert {job.split()[1] for job in list_compute_jobs(extended, tmp_path) if "train" in job} == {
        "small"
    }


def test_old_tables_are_kept_until_a_new_report_reads_them(study_directory, monkeypatch):
    monkeypatch.setattr(
        presentation.StatisticsJob, "revision", presentation.StatisticsJob.revision + 1
    )
    assert list_pending_jobs(PLUGIN_CONFIG, study_directory) == []
    Path("results/plain/report.html").unlink()
    assert list_pending_jobs(PLUGIN_CONFIG, study_directory) == [("statistics",), ("report",)]
    run_study(PLUGIN_CONFIG, study_directory)
    assert list(Path("results/plain/replaced").glob("*/tables/tests.csv"))


def test_keeps_results_without_the_provenance_directory(config, tmp_path):
    shutil.rmtree(ROOT / "provenance")
    assert list_compute_jobs(config, tmp_path) == []


def test_a_system_can_be_renamed_at_the_first_invocation(config, tmp_path):
    config["systems"]["control"] = config["systems"].pop("blur")
    assert {job.rpartition(" ")[0] for job in list_compute_jobs(config, tmp_path)} == {
        "evaluate generalization tiny"
    }
    study = run_study(config, tmp_path, "evaluate")
    assert study.paths.get_history_file("tiny", "control", 1).samefile(
        study.paths.get_history_file("tiny", "blur", 1)
    )


def test_detects_changes_made_since_the_study_was_stored(config, tmp_path):
    Path("scenes/coast/0.jpg").unlink()
    with pytest.raises(ParafoveaError, match="dataset.images"):
        list_pending_jobs(config, tmp_path)
    sort_rows(ROOT / "manifest.csv")
    with pytest.raises(ParafoveaError, match="manifest.csv was edited"):
        list_pending_jobs(config, tmp_path)


def test_rebuilds_the_tables_of_an_incomplete_invocation(config, tmp_path):
    (ROOT / "provenance/receipts/tables/accuracy.csv.txt").write_text("of other predictions")
    assert ("table", "accuracy") in list_pending_jobs(config, tmp_path) and list_compute_jobs(
        config, tmp_path
    ) == []


def test_rejects_mixing_frozen_layers_with_those_that_adapted(config, tmp_path, monkeypatch):
    monkeypatch.setattr("parafovea.models.backbones.find_frozen_layers", lambda model: [model[1]])
    with pytest.raises(ParafoveaError, match="tiny has frozen layers, which went on adapting"):
        run_study(config | {"runs": 3}, tmp_path, "train")
