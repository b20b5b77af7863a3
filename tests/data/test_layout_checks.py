"""Data set layouts with several interpretations. Listing opens no image, so the files are text."""

import re
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
import yaml
from PIL import Image
from support.helpers import plan_study, run_study, write_image_directory

from parafovea.data.settings import LISTING_REVISION
from parafovea.errors import ParafoveaError
from parafovea.orchestration.plan_text import describe_study
from parafovea.orchestration.runtime_estimator import Machine, RuntimeEstimator
from parafovea.planner.dataset_summary import build_listing
from parafovea.study.settings import resolve_settings

CLASSES = ("coast", "forest", "street")


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(counts):
    """Expand `{c}` to each class and `{n}` to each index below the template's count."""
    paths = {
        template.format(c=label, n=index): label
        for (template, count), label in product(counts.items(), CLASSES)
        for index in range(count)
    }
    for path in paths:
        Path("data", path).parent.mkdir(parents=True, exist_ok=True)
        Path("data", path).write_text(path)
    return paths


def write_table(rows, header="path,class"):
    Path("labels.csv").write_text("\n".join([header, *(",".join(row) for row in rows)]))


def build_config(**dataset):
    return {"preset": "laptop", "name": "study", "dataset": {"path": "data", **dataset}}


def list_dataset(**dataset):
    return build_listing(
        resolve_settings(build_config(**dataset)).dataset, Path("data"), LISTING_REVISION
    )


def count_images(**dataset):
    return Counter((entry.label, entry.split) for entry in list_dataset(**dataset).entries)


def build_counts(**counts):
    return {(label, split): count for label in CLASSES for split, count in counts.items()}


def get_error(**dataset):
    with pytest.raises(ParafoveaError) as caught:
        list_dataset(**dataset)
    return str(caught.value)


def parse_suggestions(message):
    """Return each setting that `message` offers, as YAML parses it."""
    return [yaml.safe_load(line) for line in re.findall(r"`(\w+: [^`]+)`", message)]


def format_summary(**dataset):
    start, moves = plan_study(build_config(**dataset), Path())
    text = describe_study(
        RuntimeEstimator(start.study, moves.jobs_to_run, Machine(1, False, False))
    )
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("set_train", "set_test"),
        ("TrainingSet", "TestSet"),
        ("train2017", "test2017"),
        ("train", "unseen"),
        ("entrenamiento", "prueba"),
    ],
)
def test_split_directories_under_other_names(train, test):
    write_files({train + "/{c}/{n}.jpg": 8, test + "/{c}/{n}.jpg": 3})
    as_splits, as_classes = parse_suggestions(get_error())
    assert count_images(**as_splits) == build_counts(train=8, test=3)
    assert count_images(**as_classes) == {(train, None): 24, (test, None): 9}


def test_split_directories_may_be_nested():
    write_files({"seg_train/seg_train/{c}/{n}.jpg": 8, "seg_test/seg_test/{c}/{n}.jpg": 3})
    write_files({"seg_pred/seg_pred/{n}.jpg": 2})
    (as_splits, _) = parse_suggestions(get_error())
    assert count_images(**as_splits) == build_counts(train=8, test=3)


@pytest.mark.parametrize(
    "classes",
    [
        ["a/arch", "a/attic", "b/barn", "b/beach"],
        ["indoor/bar", "indoor/kitchen", "outdoor/coast"],
    ],
)
def test_classes_one_level_down(classes):
    write_files({label + "/{n}.jpg": 6 for label in classes})
    as_classes, as_groups, as_nested_classes = parse_suggestions(get_error())
    assert count_images(**as_nested_classes) == {(label, None): 6 for label in classes}
    assert len(list_dataset(**as_classes).classes) == 2
    assert len({entry.group for entry in list_dataset(**as_groups).entries}) == len(classes)
    assert "is inside the class" in get_error(classes=[classes[0], classes[0].split("/")[0]])


@pytest.mark.parametrize(
    ("templates", "cause"),
    [
        (["images/{c}/{n}.jpg", "masks/{c}/{n}.png"], "kinds of files"),
        (["images/{n}.jpg", "depth/{n}.png"], "kinds of files"),
        (["fold1/{c}/{n}.jpg", "fold2/{c}/{n}.jpg"], "parts of one data set"),
        (["images/{c}/{n}.jpg"], "one level down"),
        (["{c}/train/{n}.jpg", "{c}/test/{n}.jpg", "{c}/{n}.jpg"], "but 18 are not"),
    ],
)
def test_other_ambiguous_directories(templates, cause):
    write_files(dict.fromkeys(templates, 6))
    assert cause in get_error()


@pytest.mark.parametrize(
    ("photograph", "derived"),
    [
        ("{c}/{n}.jpg", "{c}/maps/{n}_map.jpg"),
        ("{c}/{n}.jpg", "{c}/Output/{n}_SaliencyMap.jpg"),
        ("{c}/{n}.jpg", "{c}/{n}_mask.png"),
        ("{c}/{n}.jpg", "{c}/{n}-flipped.jpg"),
        ("{c}/{n}_rgb.jpg", "{c}/{n}_depth.png"),
        ("{c}/{n}.jpg", "{c}/mask_{n}.png"),
        ("{c}/images/{n}.jpg", "{c}/Masks/{n}.png"),
        ("train/{c}/{n}.jpg", "train/{c}/masks/{n}.png"),
    ],
)
def test_derived_images(photograph, derived):
    photographs = write_files({photograph: 6})
    write_files({derived: 6})
    message = get_error()
    assert "18 images appear to be masks" in message
    exclusion, inclusion = parse_suggestions(message)
    assert {entry.path for entry in list_dataset(**exclusion).entries} == photographs.keys()
    assert len(list_dataset(**inclusion).entries) == 36


def test_masks_that_differ_only_in_extension(tmp_path):
    root = write_image_directory(tmp_path / "data", {"a": 6, "b": 6})
    for path in sorted(root.glob("*/*.png")):
        Image.open(path).convert("L").point(lambda v: 255 * (v > 128)).save(
            path.with_suffix(".bmp")
        )
    with pytest.raises(ParafoveaError, match="12 pairs of files share a name"):
        run_study(build_config(), tmp_path, "select")
    study = run_study(build_config(include="*.png"), tmp_path, "select")
    assert ".bmp" not in study.paths.manifest_file.read_text()


@pytest.mark.parametrize(
    "templates",
    [
        ["{c}/ann/{n}.jpg", "{c}/bo/{n}.jpg", "{c}/cy/{n}.jpg"],
        ["{c}/{c}_video1/{n}.jpg", "{c}/{c}_video2/{n}.jpg"],
        ["{c}/{n}.jpg", "{c}/more/{n}.jpg"],
        ["{c}/images/{n}.jpg"],
        ["{c}/{n}.jpg", "{c}/{n} copy.jpg"],
        ["{c}/{n}.jpg", "map/map_{n}.jpg", "mask/{n}.jpg"],
        ["{c}/{n}.jpg", "train/{n}.jpg", "test_tube/{n}.jpg"],
    ],
)
def test_documented_layouts_need_no_setting(templates):
    paths = write_files(dict.fromkeys(templates, 6))
    expected = {(path, path.split("/")[0], None) for path in paths}
    assert {(e.path, e.label, e.split) for e in list_dataset().entries} == expected


def test_split_directories_inside_classes():
    write_files({"{c}/train/{n}.jpg": 8, "{c}/test/{n}.jpg": 3})
    assert count_images() == build_counts(train=8, test=3)


@pytest.mark.parametrize("template", ["test/{n}.jpg", "test/images/{n}.jpg"])
def test_a_test_directory_without_classes(template):
    write_files({"train/{c}/{n}.jpg": 8, template: 6})
    message = get_error()
    assert message.count("test has no class directories") == 1
    assert count_images(**parse_suggestions(message)[0]) == {(c, None): 8 for c in CLASSES}


@pytest.mark.parametrize(
    ("patterns", "image_count"),
    [
        ({"exclude": ["old"]}, 12),
        ({"exclude": ["*/old/*"]}, 12),
        ({"exclude": ["**/OLD/**"]}, 12),
        ({"exclude": ["street/"]}, 12),
        ({"exclude": ["coast\\old"]}, 16),
        ({"include": ["*.jpg"], "exclude": ["[01].*"]}, 6),
    ],
)
@pytest.mark.parametrize("labels", [None, "labels.csv"])
def test_include_and_exclude(patterns, image_count, labels):
    write_table(write_files({"{c}/{n}.JPG": 4, "{c}/old/{n}.png": 2}).items())
    listing = list_dataset(labels=labels, **patterns)
    assert len(listing.entries) == image_count
    assert set(listing.classes) == {entry.label for entry in listing.entries}
    assert "'*/odl/*' matches no image" in get_error(labels=labels, exclude=["*/odl/*"])


@pytest.mark.parametrize(
    "template", ["{s}/{c}/{n}.jpg", "images/{s}2017/{c}{n}.jpg", "{s}_{c}_{n}.jpg"]
)
def test_a_split_in_the_paths_of_a_table_is_kept(template):
    counts = {template.replace("{s}", "train"): 8, template.replace("{s}", "val"): 3}
    paths = write_files(counts)
    write_table(paths.items())
    assert count_images(labels="labels.csv") == build_counts(train=8, val=3)
    write_table(((*row, "train") for row in paths.items()), "path,class,split")
    assert count_images(labels="labels.csv") == build_counts(train=11)


@pytest.mark.parametrize(
    ("heading", "train_value", "other_value", "other_split"),
    [
        ("is_valid", "False", "True", "val"),
        ("isTest", "", "TRUE", "test"),
        ("is_training_image", "1", "0", "test"),
    ],
)
def test_a_split_column_of_booleans(heading, train_value, other_value, other_split):
    rows = [(*row, train_value) for row in write_files({"{c}{n}.jpg": 8}).items()]
    rows += [(*row, other_value) for row in write_files({"{c}{n}.png": 3}).items()]
    write_table(rows, f"path,class,{heading}")
    counts = count_images(labels="labels.csv", columns={"split": heading})
    assert counts == build_counts(train=8, **{other_split: 3})
    write_table(rows, "path,class,split")
    assert "a heading such as is_test" in get_error(labels="labels.csv")


@pytest.mark.parametrize("label", ["NA", "#N/A", "nan", ""])
def test_a_missing_label_is_no_class(label):
    unlabelled = [(path, label) for path in write_files({"{n}.jpg": 4})]
    write_table([*write_files({"{c}{n}.jpg": 20}).items(), *unlabelled, ("Total", "")])
    summary = format_summary(labels="labels.csv")
    assert summary[1:5] == ["class found used (about)", *(f"{c} 20 20" for c in CLASSES)]
    assert len(summary) == 6 and summary[5].endswith("without a label, which are left out: 4.")
    if label:
        assert count_images(labels="labels.csv", classes=["coast", label])[label, None] == 4


def test_a_small_class_needs_a_setting():
    write_files({"{c}/{n}.jpg": 20, "other/{n}.jpg": 6})
    message = get_error()
    assert "only 18 of their 60" in message
    with_sizes, with_classes = parse_suggestions(message)
    assert format_summary(**with_sizes)[2:4] == ["coast 20 6", "forest 20 6"]
    assert list_dataset(**with_classes).classes == list(CLASSES)


def test_one_cause_is_reported_once():
    rows = write_files({"{c}{n}.jpg": 2}).items()
    write_table([*rows, *((f"absent{index}.jpg", "coast") for index in range(1002))])
    _, line = get_error(labels="labels.csv").splitlines()
    assert "(1,002): line 8: absent0.jpg; line 9" in line and line.endswith("and 999 more")


def test_unreadable_files_are_reported_once(tmp_path):
    write_files({"{c}/{n}.jpg": 10})
    with pytest.raises(ParafoveaError) as caught:
        run_study(build_config(), tmp_path, "select")
    _, unreadable, shortage = str(caught.value).splitlines()
    assert "(30): coast/0.jpg; coast/1.jpg; coast/2.jpg; and 27 more" in unreadable
    assert "(3): 'coast' has 0" in shortage


def test_the_summary_counts_used_images_in_the_manifest(tmp_path):
    root = write_image_directory(tmp_path / "data", {"a": 8, "b": 12})
    Image.open(root / "a/00.png").save(root / "a/duplicate.bmp")
    assert format_summary()[1:] == ["class found used (about)", "a 9 9", "b 12 9"]
    run_study(build_config(), tmp_path, "select")
    assert format_summary()[1:] == ["class found used", "a 9 8", "b 12 8"]
