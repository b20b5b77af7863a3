"""Whole small studies: the 2020 systems, plug-ins, pre-rendered images and existing networks."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support.helpers import (
    REFERENCE_ONLY,
    TINY_CONFIG,
    list_pending_jobs,
    run_study,
    write_image_directory,
)

from parafovea import Foveation
from parafovea.analysis.results import Predictions
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.io.tables import read_csv
from parafovea.project import PROJECT, read_yaml
from parafovea.stages.images import get_source_root, open_store
from parafovea.transforms.geometry import OFF_CENTRE
from parafovea.transforms.pixels import to_float_images, to_uint8_pixels
from parafovea.transforms.windows import Windows

QUICK_CONFIG = TINY_CONFIG | {"backbones": {"small": {"epochs": 2}}, "runs": 1, "shards": 1}
DIRECTORY_DATASET = {
    "source": "folder",
    "path": "scenes",
    "classes": None,
    "per_class": {"train": 3, "val": 2, "test": 2},
}


def read_stored_images(study, system, with_fixations=False):
    store = open_store(study, system, with_fixations)
    return store.read(range(len(store)))


def read_source_images(study):
    rows = Manifest.read(study.paths.manifest_file).rows
    return np.stack([Image.open(get_source_root(study) / row.path) for row in rows])


def is_close(actual, expected):
    """Allow for rounding, which depends on the batch and the thread count."""
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean() < 0.5


def test_fovea_is_identical_in_reference_and_foveated_systems(evaluated_study):
    fovea = Windows((64, 64)).compute_fovea_weights() == 1
    reference = read_stored_images(evaluated_study, "reference")
    for system in ("foveation-texture", "foveation-blur"):
        assert np.array_equal(
            read_stored_images(evaluated_study, system)[:, fovea], reference[:, fovea]
        )
        assert not is_close(read_stored_images(evaluated_study, system), reference)


def test_study_rendering_equals_foveation_module(evaluated_study):
    assert is_close(
        read_stored_images(evaluated_study, "foveation-texture")[-3:],
        to_uint8_pixels(
            Foveation(size=64)(to_float_images(read_source_images(evaluated_study)[-3:]))
        ),
    )


def test_stored_predictions_equal_a_plain_forward_pass(evaluated_study):
    from torchvision.transforms.functional import normalize

    from parafovea.models.small import build_small_network

    results = Predictions.read(
        evaluated_study.paths.get_predictions_file("generalization", "small", "uniform-blur")
    )
    model = build_small_network(3, 64).eval()
    model.load_state_dict(
        load_file(evaluated_study.paths.get_checkpoint_file("small", "uniform-blur", 1, 6))
    )
    for level, system in enumerate(results.levels):
        images = normalize(
            to_float_images(read_stored_images(evaluated_study, system)[-24:]),
            (0.485, 0.456, 0.406),
            (0.229, 0.224, 0.225),
        )
        assert (model(images).argmax(1).numpy() != results.predictions[1, -1, level]).sum() <= 1
    assert results.compute_accuracy("label", 6).mean() > 50


def test_paper2020_preset_runs(tmp_path):
    dataset = {
        "source": "synthetic",
        "classes": ["coast", "forest"],
        "per_class": {"train": 3, "val": 1, "test": 2},
    }
    config = {key: value for key, value in QUICK_CONFIG.items() if key != "experiments"}
    study = run_study(
        config | {"preset": "paper2020", "codec": "builtin", "dataset": dataset},
        tmp_path,
        "statistics",
    )
    assert sorted(path.name for path in (study.paths.root / "images").iterdir()) == [
        "foveation",
        "standard",
    ]
    stimuli = study.paths.root / "stimuli/scotoma_before"
    assert sorted(path.stem for path in stimuli.glob("*.h5")) == ["foveation", "standard"]
    images = to_float_images(read_source_images(study))
    foveate = Foveation(size=64)
    views = read_stored_images(study, "foveation-aug", with_fixations=True)[12:].reshape(
        6, 8, 64, 64, 3
    )
    assert is_close(views[4, 5], to_uint8_pixels(foveate(images[4:5], fixation=OFF_CENTRE[5]))[0])
    with h5py.File(
        study.paths.get_predictions_file("scotoma_before", "small", "foveation-aug")
    ) as file:
        assert file["x"][:] == pytest.approx(np.arange(8) / 7)
        images[8, :, 14:50, 14:50] = 128 / 255
        assert is_close(file["samples"][2], to_uint8_pixels(foveate(images[8:9]))[0])
    first_layers = {
        load_file(study.paths.get_checkpoint_file("small", system, 0, 2))["0.weight"].sum().item()
        for system in study.settings.systems
    }
    assert len(first_layers) == 4
    tests, claims = (pd.read_csv(study.paths.get_table_file(name)) for name in ("tests", "claims"))
    assert (
        tests.query("measure == 'cost' and a == 'standard' and b == 'standard-aug'")
        .mean_diff.isna()
        .all()
    )
    assert set(claims.verdict) == {"inconclusive"}  # from one run


def test_example_plugins_run(tmp_path, monkeypatch):
    monkeypatch.chdir(PROJECT)
    example = read_yaml(PROJECT / "examples/plugins.yaml")
    study = run_study(TINY_CONFIG | example | {"runs": 2, "stimuli_from": "reference"}, tmp_path)
    monkeypatch.syspath_prepend(PROJECT / "examples")
    from log_polar import log_polar

    assert is_close(
        read_stored_images(study, "log-polar"),
        to_uint8_pixels(
            log_polar(to_float_images(read_stored_images(study, "reference")), rings=24)
        ),
    )
    assert load_file(study.paths.get_checkpoint_file("tiny", "reference", 0, 10))[
        "0.weight"
    ].shape == (
        8,
        3,
        5,
        5,
    )
    with h5py.File(study.paths.get_predictions_file("noise", "tiny", "log-polar")) as file:
        clean, noisy, _ = file["samples"][:].astype(float)
        assert np.array_equal(clean, read_stored_images(study, "reference")[-24])
        assert 40 < (noisy - clean).std() < 52


def test_a_module_transforms_the_sources_and_prerendered_images_match_by_path(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for path in write_image_directory(tmp_path / "scenes", {"a": 7, "b": 7}, 128).rglob("*.png"):
        output_directory = tmp_path / "made" / path.parent.name
        output_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 - np.array(Image.open(path))).save(
            output_directory / f"{path.stem}.tif"
        )
    (tmp_path / "my_inverter.py").write_text(
        "def invert(images):\n    assert images.shape[-1] == 128\n    return 1 - images\n"
    )
    systems = {
        "module": {"transform": "my_inverter:invert", "input": "source"},
        "files": {"transform": "prerendered", "path": "made"},
    }
    config = QUICK_CONFIG | {"dataset": DIRECTORY_DATASET, "systems": systems}
    study = run_study(config, tmp_path, "train")
    expected = [
        Image.fromarray(255 - pixels).resize((64, 64)) for pixels in read_source_images(study)
    ]
    assert np.array_equal(read_stored_images(study, "files"), expected)
    assert is_close(read_stored_images(study, "module"), expected)
    (tmp_path / "made/b/02.tif").unlink()
    with pytest.raises(ParafoveaError, match="systems.files.path: b/02.tif is gone"):
        list_pending_jobs(config, tmp_path)
    with pytest.raises(ParafoveaError, match="no rendering in .*: b/02.png"):
        run_study(config | {"name": "other"}, tmp_path, "render")


def test_checkpoints_are_evaluated_in_their_own_class_order(evaluated_study, tmp_path):
    shutil.copytree(evaluated_study.paths.root, tmp_path / "results/tiny")
    files = {}
    for system, run in [
        ("reference", 0),
        ("reference", 1),
        ("uniform-blur", 0),
        ("uniform-blur", 1),
    ]:
        state = load_file(evaluated_study.paths.get_checkpoint_file("small", system, run, 6))
        for key in ("17.weight", "17.bias"):  # reordered, with a class that the study lacks
            state[key] = torch.cat([state[key][[2, 0, 1]], 100 + state[key][:1]])
        torch.save(
            {"state_dict": {f"module.{key}": tensor for key, tensor in state.items()}},
            tmp_path / f"{system}{run}.pth",
        )
        files.setdefault(system, []).append(str(tmp_path / f"{system}{run}.pth"))
    checkpoint_config = {
        "model": "small",
        "weights": files,
        "classes": ["forest", "coast", "corridor", "moon"],
    }
    checkpoint_config |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    config = evaluated_study.settings.to_stored_config() | {
        "backbones": {"theirs": checkpoint_config}
    }
    assert "train" not in {key[0] for key in list_pending_jobs(config, tmp_path)}
    study = run_study(config, tmp_path)
    expected, actual = (
        Predictions.read(study.paths.get_predictions_file("scotoma", backbone, "uniform-blur"))
        for backbone in ("small", "theirs")
    )
    assert np.array_equal(expected.predictions, actual.predictions)
    tests = pd.read_csv(study.paths.get_table_file("tests"))
    assert tests.dz.isna().all() and tests.note.str.contains("not paired").any()


def test_special_characters_in_class_names_are_escaped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1", "<b>", "$x$", "$\\frac$", "a b;c"]
    write_image_directory(tmp_path / "scenes", dict.fromkeys(names, 7))
    study = run_study(QUICK_CONFIG | REFERENCE_ONLY | {"dataset": DIRECTORY_DATASET}, tmp_path)
    assert Manifest.read(study.paths.manifest_file).classes == sorted(names)
    assert "\n=" not in study.paths.manifest_file.read_text()
    page = study.paths.report_file.read_text()
    assert "&lt;b&gt;" in page and "<b>" not in page and "a b;c" in page


def test_learning_table_matches_training_history(evaluated_study):
    table = read_csv(evaluated_study.paths.get_table_file("learning"))
    assert len(table) == 4 * 2 * 7
    rows = [row for row in table if (row["system"], row["run"]) == ("uniform-blur", "1")]
    assert [int(row["epoch"]) for row in rows] == list(range(7))
    with h5py.File(evaluated_study.paths.get_history_file("small", "uniform-blur", 1)) as file:
        for curve in ("train_loss", "val_loss", "val_accuracy"):
            values = [float(row[curve] or "nan") for row in rows]
            assert values == pytest.approx(file[curve][:], nan_ok=True)
