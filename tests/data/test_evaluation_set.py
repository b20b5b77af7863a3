"""A study whose backbones are all untrained uses its images for testing only."""

from collections import Counter

import pytest
from support.helpers import PLUGIN_CONFIG, write_image_directory

from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.jobs.sources import SelectionJob
from parafovea.planner.planning import Planner
from parafovea.stages.select import select_images

UNTRAINED = {"fixed": {"model": "resnet18", "train": "none", "class_map": {"a": 1, "b": 2}}}


def select_rows(tmp_path, backbones=UNTRAINED, **dataset):
    config = PLUGIN_CONFIG | {
        "dataset": {"path": str(tmp_path / "scenes"), **dataset},
        "systems": {"photo": {"transform": "source"}},
        "backbones": backbones,
    }
    planner = Planner(config, tmp_path / "results")
    planner.find_pending_jobs()
    study = planner.apply_plan(planner.build_plan([]))
    select_images(SelectionJob.get_or_create(study))
    rows = Manifest.read(study.paths.manifest_file).rows
    study.paths.manifest_file.unlink()
    assert Counter(row.split for row in rows) == +Counter(study.fingerprints.dataset.image_counts)
    return rows


@pytest.mark.parametrize(
    ("per_class", "expected"),
    [
        ({}, {"test": 13}),
        ({"test": 3}, {"test": 6}),
        ({"val": 1}, {"val": 2, "test": 11}),
        ({"val": 1, "test": 2}, {"val": 2, "test": 4}),
    ],
)
def test_no_image_is_reserved_for_training(tmp_path, per_class, expected):
    write_image_directory(tmp_path / "scenes", {"a": 3, "b": 10})
    assert Counter(row.split for row in select_rows(tmp_path, per_class=per_class)) == expected


@pytest.mark.parametrize("splits", [("train", "val"), ("train", "val", "test")])
def test_only_the_last_predefined_split_is_tested(tmp_path, splits):
    write_image_directory(tmp_path / "scenes", {f"{s}/{c}": 2 for s in splits for c in "ab"})
    rows = select_rows(tmp_path)
    assert [(row.split, row.path.split("/")[0]) for row in rows] == [("test", splits[-1])] * 4


def test_study_keeps_its_training_split(tmp_path):
    write_image_directory(tmp_path / "scenes", {"a": 5, "b": 5})
    assert {row.split for row in select_rows(tmp_path)} == {"test"}
    rows = select_rows(tmp_path, UNTRAINED | {"small": {}})
    assert rows[0].split == "train"
    assert select_rows(tmp_path) == rows


def test_shortage_and_conflicts_are_refused(tmp_path):
    write_image_directory(tmp_path / "scenes", {"a": 3, "b": 4})
    with pytest.raises(ParafoveaError, match="(?s)fewer than 4 distinct test images.*'a' has 3"):
        select_rows(tmp_path, per_class={"test": 4})
    with pytest.raises(ParafoveaError, match="no images to train small"):
        select_rows(tmp_path, ["small"], test_only=True)
