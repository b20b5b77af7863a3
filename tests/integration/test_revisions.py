"""Snapshot tests of each stage's results on fixed inputs: a change requires a new revision.

After incrementing one, `make revisions` stores its new values.
"""

import json
import tempfile
from functools import cache
from pathlib import Path

import baseline
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support.experiment_builders import build_experiment, build_test_set
from support.fitting import fit_to_targets
from support.helpers import (
    CPU,
    create_image_set,
    extract_format1_study,
    generate_scene_pixels,
    generate_scenes,
    run_study,
    write_image_directory,
)

from parafovea.compute.runtime import Runtime
from parafovea.data import settings as data_settings
from parafovea.data.manifest import Manifest
from parafovea.experiments.interface import Batch
from parafovea.experiments.registry import EXPERIMENT_KINDS
from parafovea.jobs import images, presentation
from parafovea.jobs.evaluation import EvaluationJob
from parafovea.jobs.features import FeatureJob
from parafovea.jobs.training import TrainingJob
from parafovea.media.formats import READING_REVISION
from parafovea.media.reading import crop_centre_square, read_rgb
from parafovea.project import PROJECT
from parafovea.quality.metrics import Scorer
from parafovea.study.settings import resolve_settings
from parafovea.training.feature_extractor import FrozenFeatureExtractor, write_extractor_weights
from parafovea.training.outputs import FeatureExtractorWeights
from parafovea.training.trainer import Trainer, TrainingData
from parafovea.transforms.blur import apply_uniform_blur
from parafovea.transforms.codec.files import REVISIONS as CODECS
from parafovea.transforms.kinds import KINDS, read_transform
from parafovea.transforms.pixels import resize_images, to_uint8_pixels
from parafovea.transforms.rendering import RenderContext, Renderer

SNAPSHOT_PATH = PROJECT / "tests/fixtures/revisions.json"
FLOAT32 = Runtime(CPU, torch.float32)
# Each transform's required settings, and the values that matching would fit.
REQUIRED_ARGUMENTS = {
    "uniform_blur": ({"match": "a"}, [1.5]),
    "foveated_blur": ({"match": "a"}, [0.5, 1, 2]),
    "geisler_perry": ({"strength": 20}, []),
    "log_polar": ({"samples": 500}, []),
    "prerendered": ({"path": "a"}, []),
}


def summarise_array(values):
    """Return random projections, which are sensitive to real changes but not to rounding."""
    values = np.asarray(values, float).ravel()
    weights = np.random.default_rng(0).standard_normal((4, len(values))) / np.sqrt(len(values))
    return [values.mean(), values.std(), *(weights @ values)]


@cache
def get_context(codec="builtin"):
    return RenderContext((64, 64), FLOAT32, codec)


def probe_transform(name, codec="builtin"):
    settings, fitted_values = REQUIRED_ARGUMENTS.get(name, ({}, []))
    config = read_transform({"transform": name, **settings}).resolve_defaults(0, None)
    return summarise_array(
        Renderer(config, get_context(codec), fitted_values)(generate_scenes(2, 64))
    )


def probe_selection(directory):
    config = {
        "preset": "laptop",
        "dataset": {"path": str(write_image_directory(directory / "s", {"a": 14, "b": 9}))},
    }
    Image.open(directory / "s/a/00.png").save(directory / "s/a/20.jpg", quality=90)
    rows = Manifest.read(run_study(config, directory, "select").paths.manifest_file).rows
    return [int(row.path[2:4]) for row in rows]


def probe_image_reading(directory):
    values = []
    for path in sorted(SNAPSHOT_PATH.parent.glob("images/*")):
        try:
            values += summarise_array(np.array(read_rgb(path)) / 255)[:3]
        except ValueError:
            values.append(-1)
    Image.fromarray(generate_scene_pixels(1, 64)[0]).save(directory / "a.png")
    return values + summarise_array(np.array(read_rgb(directory / "a.png")) / 255)


def probe_rendering(directory):
    cropped = crop_centre_square(Image.fromarray(generate_scene_pixels(1, 128)[0, :100]), 64)
    return summarise_array(cropped / 255) + summarise_array(
        to_uint8_pixels(resize_images(generate_scenes(1, 128), (64, 64))) / 255
    )


def probe_authors_codec(directory):
    torch.manual_seed(0)
    baseline.write_random_codec(directory)
    return probe_transform("reference", directory) + probe_transform("texture", directory)


def probe_matching(directory):
    reference = generate_scenes(4, 64)
    uniform, rings = (
        fit_to_targets(reference, apply_uniform_blur(reference, 1.2), name)
        for name in ("uniform_blur", "foveated_blur")
    )
    return [*uniform.solution / 20, *rings.matched]


def probe_quality(directory):
    scores = Scorer(CPU)(generate_scenes(1, 64), apply_uniform_blur(generate_scenes(1, 64), 1.0))
    return [float(score.log1p()) for score in scores.values()]


def probe_training(directory):
    pixels = create_image_set(directory / "a.h5", generate_scene_pixels(10, 64))
    labels = np.arange(10) % 5
    spec = resolve_settings({"backbones": {"small": {"batch_size": 5, "epochs": 2, "lr": 0.002}}})
    data = TrainingData(pixels, labels, pixels, labels, 5, crop=True)
    trainer = Trainer(spec.backbones["small"], data, 0, FLOAT32)
    return [trainer.train_epoch(1), trainer.train_epoch(2), trainer.compute_validation_metrics()[0]]


def probe_features(directory):
    (spec,) = resolve_settings({"backbones": {"small": {"train": "head"}}}).backbones.values()
    path = directory / "body.safetensors"
    write_extractor_weights(spec, 3, 64, 0, path)
    extractor = FrozenFeatureExtractor(spec, FeatureExtractorWeights.read(path), 3, 64, FLOAT32)
    return summarise_array(100 * extractor(torch.from_numpy(generate_scene_pixels(2, 64))))


def probe_stimuli(directory, name):
    test_set = build_test_set(
        directory / "a.h5", generate_scene_pixels(4, 64), np.array([0, 0, 1, 1])
    )
    experiment = build_experiment(name, test_set)
    batch = Batch(test_set, np.arange(4))
    stimuli = [
        experiment.generate_stimuli(batch, level).images for level in range(len(experiment.levels))
    ]
    return summarise_array(torch.stack(stimuli) / 255)[:3]


@cache
def build_tables():
    """From the stored predictions of the study of format 1."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        directory = Path(name)
        patch.chdir(directory)
        config = extract_format1_study(directory)
        for path in directory.glob("results/stored/tables/*"):
            path.unlink()
        study_paths = run_study(config, directory, "statistics").paths
        return {path.stem: pd.read_csv(path) for path in study_paths.root.glob("tables/*.csv")}


def probe_tables(names):
    numbers = (build_tables()[name].select_dtypes("number").fillna(-1).to_numpy() for name in names)
    return [value for table in numbers for value in (*table.shape, table.sum() / 100)]


def list_transform_revisions(kind):
    return [kind.revision, CODECS["built-in codec"]] if kind.needs_codec else [kind.revision]


PROBES = {
    "selection": (data_settings.SELECTION_REVISION, probe_selection),
    "image reading": (READING_REVISION, probe_image_reading),
    "rendering": (images.RENDERING_REVISION, probe_rendering),
    "built-in codec": (CODECS["built-in codec"], lambda _: probe_transform("reference")),
    "authors' codec": (CODECS["authors' codec"], probe_authors_codec),
    "matching": (images.MatchJob.revision, probe_matching),
    "quality": (images.QualityJob.revision, probe_quality),
    "features": (FeatureJob.revision, probe_features),
    "training": (TrainingJob.revision, probe_training),
    "tables": (presentation.TableJob.revision, lambda _: probe_tables(presentation.TABLE_NAMES)),
    "statistics": (
        presentation.StatisticsJob.revision,
        lambda _: probe_tables(presentation.STATISTICS_TABLE_NAMES),
    ),
    **{
        f"transform {name}": (
            list_transform_revisions(kind),
            lambda _, name=name: probe_transform(name),
        )
        for name, kind in KINDS.items()
    },
    **{
        f"evaluation {name}": (
            EvaluationJob.revision,
            lambda directory, name=name: probe_stimuli(directory, name),
        )
        for name, kind in EXPERIMENT_KINDS.items()
        if kind.axis.levels
    },
}


def is_close(values, expected):
    return list(values) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", PROBES)
def test_results_change_only_with_their_revision(name, tmp_path):
    (revision, probe) = PROBES[name]
    expected = json.loads(SNAPSHOT_PATH.read_text()).get(name, {})
    assert revision == expected.get("revision"), "run `make revisions`"
    assert is_close(probe(tmp_path), expected["values"]), f"raise the revision of {name}"


def test_snapshot_detects_small_change(monkeypatch):
    expected = json.loads(SNAPSHOT_PATH.read_text())["transform uniform_blur"]["values"]
    monkeypatch.setitem(REQUIRED_ARGUMENTS, "uniform_blur", ({"match": "a"}, [1.6]))
    assert not is_close(probe_transform("uniform_blur"), expected)


if __name__ == "__main__":
    snapshots = json.loads(SNAPSHOT_PATH.read_text()) if SNAPSHOT_PATH.exists() else {}
    for name, (revision, probe) in PROBES.items():
        if snapshots.get(name, {}).get("revision") != revision:
            with tempfile.TemporaryDirectory() as directory:
                values = [round(float(value), 5) for value in probe(Path(directory))]
            snapshots[name] = {"revision": revision, "values": values}
    lines = (f"{json.dumps(name)}: {json.dumps(snapshots[name])}" for name in PROBES)
    SNAPSHOT_PATH.write_text("{\n" + ",\n\n".join(lines) + "\n}\n")
