"""Which jobs a change of settings or input files invalidates."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from support.helpers import (
    PLUGIN_CONFIG,
    count_planned_jobs,
    generate_scene_pixels,
    list_pending_jobs,
    run_snakemake_command,
    run_study,
)

from parafovea.analysis.results import Predictions
from parafovea.cli.studies import describe_plan
from parafovea.compute import runtime
from parafovea.errors import ParafoveaError
from parafovea.io import hdf5
from parafovea.jobs import get_job_by_key
from parafovea.planner.study_state import load_study
from parafovea.stages import evaluate
from parafovea.stages.images import open_store
from parafovea.study.settings import resolve_settings
from parafovea.transforms.codec.files import BUILTIN_DECODER

ROOT = Path("results/plain")
DERIVED_RULES = {"table", "statistics", "figure", "report_page", "report"}


def drop_derived_rules(counts):
    return {rule: count for rule, count in counts.items() if rule not in DERIVED_RULES}


def list_compute_jobs(config, directory):
    return [
        " ".join(key) for key in list_pending_jobs(config, directory) if key[0] not in DERIVED_RULES
    ]


def test_a_copy_without_dates_or_inputs_reruns_nothing(study_directory):
    assert (
        count_planned_jobs(PLUGIN_CONFIG | {"device": "auto", "jobs_per_gpu": 3}, study_directory)
        == {}
    )
    for directory in ("scenes", ROOT / "images"):
        shutil.rmtree(directory)
    Path("mine.py").unlink()
    (ROOT / "figures/small/confusion.png").unlink()
    assert "[figure small/confusion] done" in run_snakemake_command(PLUGIN_CONFIG, study_directory)
    assert "total       0" in describe_plan(["study.yaml"])
    assert "scenes, for render" in run_snakemake_command(
        PLUGIN_CONFIG | {"runs": 2}, study_directory, fails=True
    )


def test_rejects_a_mistyped_dataset_path(study_directory):
    with pytest.raises(ParafoveaError, match="dataset.path: .*sceens was not found"):
        list_pending_jobs(
            PLUGIN_CONFIG | {"dataset": PLUGIN_CONFIG["dataset"] | {"path": "sceens"}},
            study_directory,
        )


def test_renamed_and_duplicated_images_keep_the_fingerprint(study_directory):
    Image.fromarray(generate_scene_pixels(20, 64)[-1]).save("scenes/a/new.png")
    assert "dataset.images: a/new.png is new" in run_snakemake_command(
        PLUGIN_CONFIG, study_directory, fails=True
    )
    Path("scenes/a/new.png").unlink()
    shutil.copy("scenes/a/00.png", "scenes/a/00 copy.png")
    for path in Path("scenes/b").iterdir():
        path.rename(path.with_suffix(".PNG"))
    shutil.rmtree(ROOT / "provenance")
    assert count_planned_jobs(PLUGIN_CONFIG, study_directory) == {}
    before = (ROOT / "images/dim/shard-0.h5").read_bytes()
    shutil.rmtree(ROOT / "images")
    run_study(
        PLUGIN_CONFIG | {"runs": 2}, study_directory, "render"
    )  # the renamed files are found by their content
    assert (ROOT / "images/dim/shard-0.h5").read_bytes() == before


def test_explicit_default_values_invalidate_nothing(study_directory):
    config = PLUGIN_CONFIG | {"name": "sizes", "dataset": {"path": "scenes"}}
    study = run_study(config, study_directory, "train")
    with hdf5.open_file(study.list_shard_files("dim")[0]) as file:
        precision = file.attrs["runtime"].split(", ")[1]
    sizes = {"train": 5, "val": 1, "test": 2}
    explicit_config = config | {
        "dataset": {"path": "scenes", "classes": ["a", "b"], "per_class": sizes},
        "precision": precision,
        "field_of_view": 26,
        "codec": str(BUILTIN_DECODER),
        "backbones": {"small": {"epochs": 2, "lr": 0.02, "model": "small", "watch": []}},
    }
    assert drop_derived_rules(count_planned_jobs(explicit_config, study_directory)) == {
        "evaluate": 2
    }
    with pytest.raises(ParafoveaError, match="dataset.classes"):
        list_pending_jobs(
            config | {"dataset": {"path": "scenes", "classes": ["b", "a"]}}, study_directory
        )


def test_added_settings_run_only_new_jobs(study_directory):
    assert drop_derived_rules(count_planned_jobs(PLUGIN_CONFIG | {"runs": 2}, study_directory)) == {
        "train": 2,
        "evaluate": 2,
    }
    assert list_compute_jobs(
        PLUGIN_CONFIG | {"experiments": ["generalization", "scotoma"]}, study_directory
    ) == [
        "evaluate scotoma small same",
        "evaluate scotoma small dim",
    ]
    cropped = PLUGIN_CONFIG["systems"] | {
        "crop": PLUGIN_CONFIG["systems"]["dim"] | {"augment": ["crop"]}
    }
    assert [
        job
        for job in list_compute_jobs(PLUGIN_CONFIG | {"systems": cropped}, study_directory)
        if "evaluate" not in job
    ] == ["train small crop 0"]


def test_an_added_texture_system_does_not_rerender_the_reference(study_directory):
    systems = {"reference": {"transform": "reference"}}
    run_study(PLUGIN_CONFIG | {"name": "more", "systems": systems}, study_directory, "render")
    systems |= {name: {"transform": "texture", "noise_seed": len(name)} for name in ("a", "bb")}
    jobs = list_compute_jobs(PLUGIN_CONFIG | {"name": "more", "systems": systems}, study_directory)
    assert [job for job in jobs if "render" in job] == ["render a 0"]  # both, from one encoding


@pytest.fixture
def loaded_checkpoints(monkeypatch):
    """The paths of the checkpoints that experiments load."""
    paths = []
    load = evaluate.NetworkLoader.__call__
    monkeypatch.setattr(
        evaluate.NetworkLoader,
        "__call__",
        lambda self, path: paths.append(path) or load(self, path),
    )
    return paths


def test_more_runs_evaluate_only_the_new_networks(study_directory, loaded_checkpoints):
    (ROOT / "networks/small/dim/run-0/epoch-1.safetensors").unlink()
    extended = run_study(PLUGIN_CONFIG | {"runs": 2}, study_directory, "evaluate")
    assert {path.parent.name for path in loaded_checkpoints} == {"run-1"}
    other_directory = study_directory / "other"
    other_directory.mkdir()
    from_scratch = run_study(PLUGIN_CONFIG | {"runs": 2}, other_directory, "evaluate")
    actual, expected = (
        Predictions.read(study.paths.get_predictions_file("generalization", "small", "dim"))
        for study in (extended, from_scratch)
    )
    assert actual.predictions.shape[0] == 2 and (actual.predictions == expected.predictions).all()


def test_renaming_or_swapping_systems_reuses_their_artifacts(study_directory, loaded_checkpoints):
    same, dim = PLUGIN_CONFIG["systems"].values()
    weights = (ROOT / "networks/small/dim/run-0/epoch-2.safetensors").read_bytes()
    assert drop_derived_rules(
        count_planned_jobs(
            PLUGIN_CONFIG | {"systems": {"same": same, "dark": dim}}, study_directory
        )
    ) == {"evaluate": 2}
    study = run_study(
        PLUGIN_CONFIG | {"systems": {"dim": same, "same": dim}}, study_directory, "evaluate"
    )
    assert study.paths.get_checkpoint_file("small", "same", 0, 2).read_bytes() == weights
    results = Predictions.read(study.paths.get_predictions_file("generalization", "small", "same"))
    assert results.levels == ["dim", "same"]
    assert loaded_checkpoints == []
    assert open_store(study, "same").read([0]).max() <= 230


def test_a_second_study_reuses_the_artifacts_of_the_first(study_directory):
    second = PLUGIN_CONFIG | {"name": "second"}
    assert drop_derived_rules(count_planned_jobs(second, study_directory)) == {"select": 1}
    assert not Path("results/second").exists()  # a dry run changes nothing
    run_snakemake_command(second, study_directory, "results/second/tables/accuracy.csv")
    table = "tables/accuracy.csv"
    assert Path("results/second", table).read_bytes() == (ROOT / table).read_bytes()
    shard = "images/dim/shard-0.h5"
    run_study(second, study_directory, "figure")
    assert Path("results/second", shard).samefile(ROOT / shard)


def test_directories_with_equal_names_sizes_and_dates_have_different_fingerprints(study_directory):
    for directory, level in (("light", 200), ("dark", 20)):
        for source in Path("scenes").rglob("*.png"):
            path = Path(directory, source.parent.name, f"{source.stem}.bmp")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (64, 64), (level,) * 3).save(path)
            os.utime(path, (0, 0))
    systems = {name: {"transform": "prerendered", "path": name} for name in ("light", "dark")}
    config = PLUGIN_CONFIG | {"name": "made", "systems": systems}
    study = run_study(config, study_directory, "train")
    assert [open_store(study, name).read([0]).max() for name in systems] == [200, 20]
    Image.new("RGB", (64, 64), (21,) * 3).save(path)
    os.utime(path, (0, 0))
    with pytest.raises(ParafoveaError, match=f"systems.dark.path: .*{path.name} has changed"):
        list_pending_jobs(config, study_directory)


@pytest.mark.parametrize("is_initially_fast", [False, True])
def test_a_study_keeps_its_precision_on_other_hardware(
    tmp_path, monkeypatch, study_directory, is_initially_fast
):
    config = PLUGIN_CONFIG | {"backbones": {"small": {"epochs": 1}}}
    results = tmp_path / "fresh"
    results.mkdir()
    for is_fast, systems in (
        (is_initially_fast, ["same"]),
        (not is_initially_fast, ["same", "dim"]),
    ):
        monkeypatch.setattr(runtime, "has_fast_bfloat16", lambda device, fast=is_fast: fast)
        selected_systems = {name: PLUGIN_CONFIG["systems"][name] for name in systems}
        study = run_study(config | {"systems": selected_systems}, results, "train")
    with hdf5.open_file(study.paths.get_history_file("small", "dim", 0)) as file:
        assert ("bfloat16" if is_initially_fast else "float32") in file.attrs["runtime"]
    with pytest.raises(ParafoveaError, match="precision: was"):
        list_pending_jobs(
            config | {"precision": "float32" if is_initially_fast else "bfloat16"}, results
        )


ALL_JOBS = ["select", "render same 0", "render dim 0", "train small same 0", "train small dim 0"]


@pytest.mark.parametrize(
    ("change", "message", "expected_jobs"),
    [
        (
            {"backbones": {"small": {"epochs": 2, "lr": 0.5}}},
            "backbones.small.lr: was 0.02, is now 0.5",
            ALL_JOBS[3:],
        ),
        ({"seed": 1}, "seed: was 0", ALL_JOBS),
        ({"field_of_view": 40}, "field_of_view: was its default, is now 40", ALL_JOBS[1:]),
        ("image", "a/03.png has changed", ALL_JOBS),
        ("mine.py", "systems.dim.transform", ALL_JOBS[1:]),
        ("my_gain.py", "systems.dim.transform", ALL_JOBS[1:]),
    ],
)
def test_rejects_a_changed_setting_by_name_unless_replace_is_set(
    study_directory, change, message, expected_jobs
):
    if change == "image":
        Image.fromarray(generate_scene_pixels(20, 64)[-1]).save("scenes/a/03.png")
    elif isinstance(change, str):
        Path(change).write_text(Path(change).read_text() + "EXTRA = 1\n")
    config = PLUGIN_CONFIG | (change if isinstance(change, dict) else {})
    with pytest.raises(ParafoveaError, match=message):
        list_pending_jobs(config, study_directory)
    jobs = list_compute_jobs(config | {"replace": True}, study_directory)
    assert [job for job in jobs if "evaluate" not in job] == expected_jobs


def test_rejects_another_codec_only_if_a_system_uses_it(study_directory):
    Path("other.safetensors").write_bytes(BUILTIN_DECODER.read_bytes()[:-1] + b"\1")
    assert list_compute_jobs(PLUGIN_CONFIG | {"codec": "other.safetensors"}, study_directory) == []
    config = PLUGIN_CONFIG | {"systems": {"reference": {"transform": "reference"}}}
    run_study(config, study_directory, "train")
    with pytest.raises(ParafoveaError, match="codec: was builtin"):
        list_pending_jobs(config | {"codec": "other.safetensors"}, study_directory)


def test_unlisted_networks_still_protect_the_manifest(study_directory):
    with pytest.raises(ParafoveaError, match="image_size"):
        list_pending_jobs(
            PLUGIN_CONFIG | {"backbones": ["resnet18"], "image_size": 96}, study_directory
        )


def test_a_deleted_network_is_retrained_and_reevaluated(study_directory):
    shutil.rmtree(ROOT / "networks/small/dim/run-0")
    counts = count_planned_jobs(PLUGIN_CONFIG, study_directory)
    assert drop_derived_rules(counts) == {"train": 1, "evaluate": 1} and counts["statistics"] == 1


def test_a_job_instantiates_only_its_own_upstream_jobs(study_directory):
    systems = {"blur": {"transform": "uniform_blur", "sigma": list(range(32))}}
    study = load_study(ROOT)
    study = replace(
        study, settings=resolve_settings(PLUGIN_CONFIG | {"systems": systems, "runs": 100})
    )
    assert get_job_by_key(study, ["train", "small", "blur-31", "99"]).upstream_jobs
    assert len(study.job_cache) < 5
