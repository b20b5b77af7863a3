"""The jobs that train and evaluate networks on bootstrap samples."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.helpers import (
    PLUGIN_CONFIG,
    count_planned_jobs,
    list_pending_jobs,
    plan_study,
    run_study,
)

import parafovea
from parafovea.analysis.results import Predictions
from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.readers.comparisons import read_comparison
from parafovea.stages.features import read_features
from parafovea.stages.train import build_trainer
from parafovea.study.settings import resolve_settings

HEAD = {"model": "small", "train": "head", "epochs": 2, "checkpoints": [1], "headline": "best"}
RESAMPLE_STAGES = {"resample_heads", "evaluate_resamples"}


def build_config(**keys):
    experiments = {"generalization": {}, "scotoma": {"levels": [0, 0.3]}}
    return PLUGIN_CONFIG | {"backbones": {"b": HEAD | keys}, "runs": 2, "experiments": experiments}


def read_predictions(study, resampled):
    path = study.paths.get_predictions_file("scotoma", "b", "dim", resampled)
    return Predictions.read(path).predictions


def test_default_counts():
    assert resolve_settings(build_config()).backbones["b"].resample_count == 10
    backbones = {"small": {}, "resnet18": {"pretrained": True}, "alexnet": {}}
    resolved = resolve_settings(PLUGIN_CONFIG | {"backbones": backbones}).backbones.values()
    assert [backbone.resample_count for backbone in resolved] == [10, 10, 0]
    assert resolve_settings({"backbones": {"b": HEAD}}).backbones["b"].resample_count == 10
    for preset in ("demo", "paper2020", "paper2021"):
        backbones = resolve_settings({"preset": preset}).backbones.values()
        assert {backbone.resample_count for backbone in backbones} == {0}
    with pytest.raises(ParafoveaError, match="resample_count: must be 0 or at least 2"):
        resolve_settings(build_config(resample_count=1))


def test_stored_study_gains_the_resamples_of_a_new_one(study_directory):
    config = build_config(resample_count=3)
    run_study(build_config(resample_count=0), study_directory, "evaluate")
    stages = {key[0] for key in list_pending_jobs(config, study_directory)}
    assert stages == RESAMPLE_STAGES | {"table", "statistics", "figure", "report"}
    stored = run_study(config, study_directory, "evaluate_resamples")
    expected = [read_predictions(stored, resampled) for resampled in (False, True)]

    shutil.rmtree(stored.paths.root / "experiments")
    study = run_study(config, study_directory, "evaluate_resamples")
    for resampled, predictions in enumerate(expected):
        assert np.array_equal(read_predictions(study, resampled), predictions)
    assert not list(study.paths.root.rglob("*.staged"))

    # The stored predictions on unchanged images are those of each resampled head.
    features = read_features(study, "b", "dim")[-expected[1].shape[-1] :]
    for index, epoch in np.ndindex(3, 2):
        head = load_file(study.paths.get_checkpoint_file("b", "dim", index, epoch + 1, True))
        logits = (features - head["centre"]) * head["gain"] @ head["weight"].T + head["bias"]
        assert logits.argmax(1).tolist() == expected[1][index, epoch, 0].tolist()
    comparison = read_comparison(study, "scotoma", "b").select_epoch(1)
    assert comparison.systems["dim"].resampled.epochs == [1, 1, 1]
    assert len(comparison.get_measure("auc", "dim").resamples.values) == 3


def test_systems_share_each_sample_with_all_its_views(study_directory):
    warped = {"transform": "log_polar", "input": "source"}
    systems = {"plain": warped, "moving": warped | {"augment": ["fixations"]}}
    config = build_config(train="all", resample_count=2) | {"systems": systems}
    study = run_study(config, study_directory, "evaluate_resamples")
    runtime = Runtime(torch.device("cpu"), torch.float32)
    ordinary = build_trainer(study, "b", "moving", 0, runtime).data
    image_count = len(ordinary.train_labels)
    samples = []
    for index in range(2):
        plain, moving = (build_trainer(study, "b", name, index, runtime, True) for name in systems)
        rows = plain.data.train.rows
        views = ordinary.train.rows[image_count:].reshape(image_count, -1)[rows]
        assert moving.data.train.rows.tolist() == [*rows, *views.ravel()]
        assert moving.data.train_labels.tolist() == ordinary.train_labels[rows].tolist()
        assert plain.seed == moving.seed
        samples.append(rows.tolist())
    assert list(range(image_count)) != samples[0] != samples[1]
    more = config | {"backbones": {"b": config["backbones"]["b"] | {"resample_count": 3}}}
    trained = [key for key in list_pending_jobs(more, study_directory) if key[0] == "resample"]
    assert trained == [("resample", "b", name, "2") for name in systems]
    study = run_study(more, study_directory, "evaluate_resamples")
    assert len(read_comparison(study, "scotoma", "b").systems["plain"].resampled.epochs) == 3


def test_study_without_images_omits_only_default_resamples(study_directory):
    study = run_study(build_config(resample_count=0), study_directory, "statistics")
    state = json.loads(study.paths.state_file.read_bytes())
    del state["settings"]["backbones"]["b"]["resample_count"]  # as format 2 stored it
    study.paths.state_file.write_text(json.dumps(state))
    assert len(parafovea.load(study.paths.root).tests)
    assert {key[0] for key in list_pending_jobs(build_config(), study_directory)} > RESAMPLE_STAGES

    shutil.rmtree(study.paths.root / "images/dim")
    config = build_config()
    stages = ("statistics", "resample_heads", "evaluate_resamples")
    planner, plan = plan_study(config, study_directory, stages)
    assert not plan.jobs_to_run
    assert "do not cover training images" in planner.list_notes(plan)[0]
    _, plan = plan_study(build_config(resample_count=10), study_directory, stages)
    assert {"render", *stages} == {job.stage for job in plan.jobs_to_run}


def test_snakemake_has_one_job_per_system_unless_images_are_cropped(study_directory):
    systems = PLUGIN_CONFIG["systems"]
    config = build_config()
    config["systems"] = systems | {"same+crop": systems["same"] | {"augment": ["crop"]}}
    counts = count_planned_jobs(config, study_directory)
    assert [counts[rule] for rule in ("resample_heads", "resample", "evaluate_resamples")] == [
        2,
        10,
        6,
    ]
