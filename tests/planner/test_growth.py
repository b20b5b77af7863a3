"""A larger `per_class.test` extends a study. A new study with its manifest gives the answer."""

import shutil
import tarfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from PIL import Image
from support.helpers import (
    PLUGIN_CONFIG,
    extract_stored_study,
    list_pending_jobs,
    read_visible_files,
    run_study,
    write_image_directory,
)

import parafovea
from parafovea.data.manifest import Manifest
from parafovea.data.scene_classes import SCENE_CLASSES
from parafovea.errors import ParafoveaError
from parafovea.experiments.evaluator import StimulusGenerator
from parafovea.jobs import images
from parafovea.matching.fit import fit_transform
from parafovea.project import PROJECT
from parafovea.report.summary import format_summary
from parafovea.stages import match
from parafovea.study import fingerprints
from parafovea.transforms.rendering import RenderContext, Renderer

NOISE_SOURCE = """import torch

def noise(images):
    return (images + 0.1 * torch.randn_like(images) * torch.rand(1)).clamp(0, 1)

def shuffle(batch, level):
    return batch.images * (1 - level * torch.rand(len(batch.labels), 1, 1, 1))
"""
CONFIG = PLUGIN_CONFIG | {
    "dataset": {"path": "scenes", "per_class": {"train": 4, "val": 1, "test": 2}},
    "systems": {
        "source": {"transform": "source"},
        "noise": {"transform": "mine.py:noise", "input": "source"},
        "acuity": {"transform": "geisler_perry", "input": "source", "match": "noise"},
    },
    "backbones": {"small": {"epochs": 2, "resample_count": 0}},
    "experiments": {
        "generalization": None,
        "square_conflict": {"levels": [0, 0.5]},
        "scotoma_before": {"levels": [0, 0.25]},
        "random": {"experiment": "mine.py:shuffle", "levels": [0, 1]},
    },
    "hypotheses": {
        "h": {"experiment": "generalization", "measure": "iid", "expect": "source > noise"}
    },
    "runs": 2,
}


def set_test_size(config, size):
    dataset = config["dataset"]
    return config | {"dataset": dataset | {"per_class": dataset["per_class"] | {"test": size}}}


def read_datasets(root):
    """Return every array of the study's images, features, stimuli, scores and predictions."""
    arrays = {}
    for directory in ("images", "features", "stimuli", "quality", "experiments"):
        for path in (root / directory).rglob("[!.]*.h5"):
            with h5py.File(path) as file:
                names = []
                file.visit(names.append)
                for name in names:
                    if isinstance(file[name], h5py.Dataset):
                        arrays[str(path.relative_to(root)), name] = file[name][:]
    return arrays


def assert_equals_new_study(study, directory):
    config = yaml.safe_load(study.paths.config_file.read_text())
    expected_paths = run_study(config, directory / "new", "evaluate").paths
    assert study.paths.manifest_file.read_text() == expected_paths.manifest_file.read_text()
    actual = read_datasets(study.paths.root)
    expected = read_datasets(expected_paths.root)
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(actual[key], array, rtol=1e-4, atol=1e-5, err_msg=str(key))
        else:
            np.testing.assert_array_equal(actual[key], array, err_msg=str(key))


@pytest.fixture
def image_counts(monkeypatch):
    """Count the images that each transform renders, and that each experiment is given."""
    counts = Counter()
    render = Renderer.__call__
    generate = StimulusGenerator.generate_stimuli

    def count_rendered(self, images, *arguments):
        counts[self.transform.transform.rpartition(":")[2]] += len(images)
        return render(self, images, *arguments)

    def count_stimuli(self, batch, level_index):
        counts[self.name] += 0 if level_index else len(batch.positions)
        return generate(self, batch, level_index)

    def fit_uncounted(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Renderer, "__call__", render)
            return fit_transform(*arguments)

    monkeypatch.setattr(match, "fit_transform", fit_uncounted)
    monkeypatch.setattr(Renderer, "__call__", count_rendered)
    monkeypatch.setattr(StimulusGenerator, "generate_stimuli", count_stimuli)
    return counts


@pytest.fixture(scope="module")
def _finished_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("growth")
    write_image_directory(directory / "scenes", {"a": 12, "b": 12, "c": 12})
    (directory / "mine.py").write_text(NOISE_SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_study(CONFIG, directory, "hypotheses")
    return directory


@pytest.fixture
def directory(_finished_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_finished_directory, tmp_path / "study"))
    return Path.cwd()


def read_networks(root):
    return read_visible_files(root / "networks") | read_visible_files(root / "matching")


def test_computes_only_the_new_images_and_equals_a_new_study(directory, image_counts):
    root = directory / "results/plain"
    networks = read_networks(root)
    rows = Manifest.read(root / "manifest.csv").rows
    for size in (4, 5):
        image_counts.clear()
        run_study(set_test_size(CONFIG, size), directory, "render")
        added_count = 3 * (size - {4: 2, 5: 4}[size])
        assert image_counts == dict.fromkeys(["source", "noise", "geisler_perry"], added_count)
        study = run_study(set_test_size(CONFIG, size), directory, "evaluate")
        assert image_counts["generalization"] == image_counts["square_conflict"] == 3 * added_count
        assert image_counts["random"] == 3 * 3 * size
        assert image_counts["geisler_perry"] == 2 * added_count  # also as a stimulus
    assert read_networks(root) == networks
    assert Manifest.read(root / "manifest.csv").rows[: len(rows)] == rows
    assert_equals_new_study(study, directory)


def test_returns_to_each_earlier_size(directory, image_counts):
    root = directory / "results/plain"
    expected = read_datasets(root)
    manifest = (root / "manifest.csv").read_text()
    run_study(set_test_size(CONFIG, 4) | {"runs": 3}, directory, "evaluate")
    image_counts.clear()
    run_study(CONFIG, directory, "evaluate")
    run_study(set_test_size(CONFIG, 4) | {"runs": 3}, directory, "evaluate")
    assert not image_counts
    shutil.rmtree(root / "replaced")
    assert "train" not in {key[0] for key in list_pending_jobs(CONFIG | {"runs": 3}, directory)}
    run_study(CONFIG, directory, "evaluate")
    assert (root / "manifest.csv").read_text() == manifest
    np.testing.assert_equal(read_datasets(root), expected)


@pytest.mark.parametrize("grown", [set_test_size(CONFIG, 3), CONFIG | {"runs": 3}])
def test_marks_a_verdict_whose_sample_grew(directory, grown):
    def read_marks(config):
        study = run_study(config, directory, "hypotheses")
        return study, list(parafovea.load(study.paths.root).hypotheses.sample_grew)

    assert read_marks(CONFIG)[1] == [False]
    study, marks = read_marks(grown)
    assert marks == [True] and "sample grew" in "".join(format_summary(study))
    assert read_marks(grown | {"hypotheses": {"renamed": CONFIG["hypotheses"]["h"]}})[1] == [True]
    assert read_marks(CONFIG)[1] == [False]


def test_rejects_other_changes_and_too_few_images(directory):
    with pytest.raises(ParafoveaError, match=r"(?s)6 more unused images.*'a' has 5"):
        list_pending_jobs(set_test_size(CONFIG, 8), directory)
    with pytest.raises(ParafoveaError, match=r"settings:\s+- seed: was \d+, is now 99\nChoose"):
        list_pending_jobs(set_test_size(CONFIG, 4) | {"seed": 99}, directory)
    study = run_study(set_test_size(CONFIG, 3) | {"replace": True}, directory, "select")
    assert not study.settings.dataset.grown_from
    assert not study.paths.has_networks()


def test_rejects_other_pixels_than_the_networks_saw(directory, monkeypatch):
    render = Renderer.__call__
    monkeypatch.setattr(Renderer, "__call__", lambda *arguments: 0.5 * render(*arguments))
    shutil.rmtree("results/plain/images")
    with pytest.raises(ParafoveaError, match="rendered again"):
        run_study(set_test_size(CONFIG, 4), directory, "evaluate")


def test_never_adds_a_duplicate_or_a_member_of_a_training_group(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = {f"{label}/{label}{index}": 3 for label in "ab" for index in range(5)}
    scenes = write_image_directory(tmp_path / "scenes", groups)
    for path in list(scenes.glob("*/*/00.png")):
        Image.open(path).resize((56, 56)).save(path.with_name("copy.png"))
    config = PLUGIN_CONFIG | {"systems": {"source": {"transform": "source"}}}
    config["dataset"] = config["dataset"] | {"groups": True}
    paths = run_study(config, tmp_path, "train").paths
    rows = Manifest.read(paths.manifest_file).rows
    seen_groups = {str(Path(row.path).parent) for row in rows if row.split != "test"}
    free_counts = Counter(name[0] for name in groups if name not in seen_groups)
    max_size = 3 * min(free_counts.values())
    assert 2 < max_size < 10  # groups limit it, and not the number of files
    with pytest.raises(ParafoveaError, match="more unused images"):
        run_study(set_test_size(config, max_size + 1), tmp_path, "select")
    run_study(set_test_size(config, max_size), tmp_path, "select")
    added_rows = Manifest.read(paths.manifest_file).rows[len(rows) :]
    assert len(added_rows) == 2 * (max_size - 2)
    assert not any(
        str(Path(row.path).parent) in seen_groups or "copy" in row.path for row in added_rows
    )


def test_generated_scenes_grow_with_features_fixations_and_scores(tmp_path, image_counts):
    config = PLUGIN_CONFIG | {
        "preset": "demo",
        "dataset": {"per_class": {"train": 2, "val": 1, "test": 2}, "classes": SCENE_CLASSES[:2]},
        "systems": {"acuity": {"transform": "geisler_perry", "augment": ["fixations"]}},
        "backbones": {
            "probe": {"model": "small", "train": "head", "epochs": 1, "resample_count": 3},
            "small": {"epochs": 1, "resample_count": 3},
        },
        "runs": 2,
        "experiments": {"window_conflict": {"levels": [0, 2]}},
        "quality_images": 5,
        "shards": 2,
    }
    run_study(config, tmp_path, "table")
    image_counts.clear()
    study = run_study(set_test_size(config, 4), tmp_path, "table")
    # The probe's runs and resamples share their stimuli, and those of `small` do not.
    assert image_counts == {"reference": 4, "geisler_perry": 4, "window_conflict": 3 * 4}
    (tmp_path / "new").mkdir()
    run_study(study.settings.to_stored_config(), tmp_path / "new", "table")
    assert_equals_new_study(study, tmp_path)


def test_places365_grows_with_its_next_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image_directory(tmp_path / "places", {"data_256/b/beach": 7, "data_256/c/coast": 7})
    sizes = {"train": 2, "val": 1, "test": 2}
    dataset = {"source": "places365", "path": "places", "classes": ["beach", "coast"]}
    config = PLUGIN_CONFIG | {"dataset": dataset | {"per_class": sizes}}
    config["systems"] = {"source": {"transform": "source"}}
    networks = read_networks(run_study(config, tmp_path, "evaluate").paths.root)
    study = run_study(set_test_size(config, 3), tmp_path, "evaluate")
    assert read_networks(study.paths.root) == networks
    rows = Manifest.read(study.paths.manifest_file).rows
    assert [Path(row.path).name for row in rows[10:]] == ["05.png", "05.png"]
    assert_equals_new_study(study, tmp_path)


def test_a_format1_study_grows_and_keeps_its_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = extract_stored_study(tmp_path, 1)
    root = Path("results/stored")
    networks = read_networks(root)
    rows = Manifest.read(root / "manifest.csv").rows
    with pytest.raises(ParafoveaError, match="the built-in codec now gives other results"):
        list_pending_jobs(set_test_size(config, 4), tmp_path)
    # As for a study whose algorithms have not changed since, other than selection.
    monkeypatch.setattr(fingerprints, "READING_REVISION", 1)
    monkeypatch.setattr(images, "get_codec_revision", lambda codec: {"built-in codec": 1})
    run_study(set_test_size(config, 4), tmp_path, "statistics")
    assert Manifest.read(root / "manifest.csv").rows[:-2] == rows
    assert read_networks(root) == networks
    stages = {key[0] for key in list_pending_jobs(config, tmp_path)}
    assert stages <= {"table", "statistics", "figure", "report"}
    assert "pixels of" in next(root.glob("networks/*/blur/run-0/.history.h5.receipt")).read_text()


def test_a_format2_study_grows_without_files_that_it_decoded_differently(tmp_path, monkeypatch):
    with tarfile.open(PROJECT / "tests/fixtures/format-2-listings.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    config = yaml.safe_load(Path("unselected.yaml").read_text())
    root = Path("results/unselected")
    networks = read_networks(root)
    run_study(set_test_size(config, 3), tmp_path, "statistics")
    assert "narrow.png" not in (root / "manifest.csv").read_text()
    assert read_networks(root) == networks
    assert "pixels of" in next(root.glob("networks/*/*/run-0/.history.h5.receipt")).read_text()
    for size in (2, 3):
        stages = {key[0] for key in list_pending_jobs(set_test_size(config, size), tmp_path)}
        assert not stages & {"select", "render", "train"}


def test_one_more_photograph_renders_little_and_gives_identical_pixels(
    tmp_path, monkeypatch, image_counts
):
    monkeypatch.chdir(tmp_path)
    write_image_directory(
        tmp_path / "scenes",
        {"train/a": 3, "val/a": 1, "test/a": 2, "train/b": 2, "val/b": 1, "test/b": 2},
    )
    Path("scenes/train/a/02.png").rename("later.png")
    config = PLUGIN_CONFIG | {"dataset": {"path": "scenes"}, "precision": "float32"}
    monkeypatch.setattr(RenderContext, "batch_size", 2)
    config["systems"] = {
        "texture": {"transform": "texture"},
        "blur": {"transform": "uniform_blur", "match": "texture"},
    }
    run_study(config, tmp_path, "render")
    image_counts.clear()
    Path("later.png").rename("scenes/train/a/02.png")
    study = run_study(config | {"name": "other"}, tmp_path, "render")
    # The new image with its padding, and the last row, which is now alone in its batch.
    assert image_counts == {"reference": 3, "texture": 3, "uniform_blur": 3}
    expected = read_datasets(run_study(config, tmp_path / "new", "render").paths.root)
    np.testing.assert_equal(read_datasets(study.paths.root), expected)


def test_another_selection_renders_only_its_new_images(directory, image_counts, monkeypatch):
    monkeypatch.setattr(RenderContext, "batch_size", 1)  # as on a CPU at 256 px

    def list_hashes(study):
        return {row.sha256 for row in Manifest.read(study.paths.manifest_file).rows}

    systems = CONFIG["systems"] | {"fixed": {"transform": "log_polar", "input": "source"}}
    config = CONFIG | {"systems": systems, "experiments": ["generalization"], "runs": 1}
    shutil.rmtree("results")
    stored_hashes = list_hashes(run_study(config, directory, "render"))
    image_counts.clear()
    other = config | {"name": "other", "seed": 5, "shards": 2}
    study = run_study(other, directory, "render")
    new_count = len(list_hashes(study) - stored_hashes)
    assert 0 < new_count < 21
    # The plug-in's images and the other fit's images are all rendered.
    assert image_counts == {
        "source": new_count,
        "log_polar": new_count,
        "noise": 21,
        "geisler_perry": 21,
    }
    assert_equals_new_study(run_study(other, directory, "evaluate"), directory)
