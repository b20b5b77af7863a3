import hashlib
import json
import shutil
import tarfile
from collections import Counter

import pytest
from PIL import Image
from support.helpers import (
    REFERENCE_ONLY,
    TINY_CONFIG,
    extract_format1_study,
    generate_scene_pixels,
    list_pending_jobs,
    plan_study,
    run_study,
    write_image_directory,
)

from parafovea.data.duplicate_table import read_duplicate_table
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file
from parafovea.io.tables import read_csv, write_csv
from parafovea.jobs.sources import SelectionJob, get_duplicates_path
from parafovea.report.duplicates import describe_duplicates
from parafovea.stages.runner import run_job

SIZES = {"train": 5, "val": 2, "test": 3}


@pytest.fixture
def select_rows(tmp_path):
    names = map(str, range(99))

    def run_selection(path, seed=0, **dataset):
        config = {"preset": "laptop", "name": next(names), "seed": seed}
        study = run_study(config | {"dataset": {"path": str(path), **dataset}}, tmp_path, "select")
        return Manifest.read(study.paths.manifest_file).rows

    return run_selection


@pytest.fixture
def image_directory(tmp_path):
    return write_image_directory(tmp_path / "my scènes", {"a": 12, "b": 20})


def get_splits(rows):
    return {row.sha256: (row.label, row.split) for row in rows}


def test_splits_have_their_sizes_and_follow_the_seed(select_rows, image_directory):
    rows = select_rows(image_directory, per_class=SIZES)
    assert Counter(get_splits(rows).values()) == {(c, s): n for c in "ab" for s, n in SIZES.items()}
    assert all(row.sha256 == hash_file(image_directory / row.path) for row in rows)
    assert (
        rows
        == select_rows(image_directory, per_class=SIZES)
        != select_rows(image_directory, seed=1, per_class=SIZES)
    )


def test_default_sizes_derive_from_smallest_class(select_rows, image_directory):
    assert Counter(row.split for row in select_rows(image_directory)) == {
        "train": 18,
        "val": 2,
        "test": 4,
    }


def test_adding_an_image_reassigns_at_most_one_per_split(select_rows, image_directory):
    before = get_splits(select_rows(image_directory, per_class=SIZES))
    for index, pixels in enumerate(generate_scene_pixels(40, 64)[34:]):
        Image.fromarray(pixels).save(image_directory / f"a/new{index}.png")
        after = get_splits(select_rows(image_directory, per_class=SIZES))
        assert len(before.items() - after.items()) <= 3
        before = after


def test_duplicates_are_found_by_their_pixels(select_rows, image_directory):
    Image.open(image_directory / "a/00.png").save(image_directory / "a/copy.bmp")
    shutil.copy(image_directory / "a/01.png", image_directory / "b/stray.png")
    paths = {
        row.path
        for row in select_rows(image_directory, per_class={"train": 6, "val": 2, "test": 3})
    }
    assert {path for path in paths if path[0] == "a"} == {
        f"a/{i:02}.png" for i in range(12) if i != 1
    }
    assert "b/stray.png" not in paths


def test_hidden_files_nesting_and_symlinks_do_not_affect_splits(
    select_rows, image_directory, tmp_path
):
    clean = get_splits(select_rows(image_directory))
    for ignored_path in (
        ".DS_Store",
        "a/._00.png",
        "a/Thumbs.db",
        "a/notes.txt",
        "__MACOSX/a/._1.jpg",
        ".git/x.png",
    ):
        (image_directory / ignored_path).parent.mkdir(parents=True, exist_ok=True)
        (image_directory / ignored_path).write_text("junk")
    (image_directory / "a/deep/er").mkdir(parents=True)
    (image_directory / "a/03.png").rename(image_directory / "a/deep/er/ünï 3.JPEG")
    (image_directory / "a/deep/loop").symlink_to(image_directory)
    for name in ("a/04.png", "b"):
        (image_directory / name).symlink_to(
            (image_directory / name).rename(tmp_path / name.replace("/", ""))
        )
    assert get_splits(select_rows(image_directory)) == clean


def test_split_directories_are_preserved_and_leaks_dropped(select_rows, tmp_path):
    counts = {
        "train/a": 5,
        "train/b": 4,
        "Validation/a": 1,
        "Validation/b": 2,
        "test/a": 2,
        "test/b": 3,
    }
    root = write_image_directory(tmp_path / "scenes", counts)
    shutil.copy(root / "test/a/00.png", root / "train/a/leak.png")
    rows = select_rows(root)
    assert Counter(row.path.rpartition("/")[0] for row in rows) == counts
    assert {(row.path[:2], row.split) for row in rows} == {
        ("tr", "train"),
        ("Va", "val"),
        ("te", "test"),
    }


def test_missing_split_is_drawn_from_train(select_rows, tmp_path):
    rows = select_rows(
        write_image_directory(
            tmp_path / "scenes", {"train/a": 5, "train/b": 5, "test/a": 2, "test/b": 2}
        )
    )
    assert Counter((row.path[:2], row.split) for row in rows) == {
        ("tr", "train"): 8,
        ("tr", "val"): 2,
        ("te", "test"): 4,
    }


def test_train_can_be_a_class(select_rows, tmp_path):
    assert {
        row.label
        for row in select_rows(write_image_directory(tmp_path / "v", {"bus": 5, "train": 5}))
    } == {
        "bus",
        "train",
    }


def test_reports_all_errors_together(select_rows, image_directory):
    (image_directory / "empty").mkdir()
    (image_directory / "a/broken.jpg").write_text("x")
    (image_directory / "b/phone.HEIC").write_text("x")
    (image_directory / "b/dangling.png").symlink_to("gone")
    with pytest.raises(ParafoveaError) as caught:
        select_rows(image_directory, per_class=SIZES | {"train": 10})
    for part in (
        "broken.jpg",
        "phone.HEIC",
        "dangling.png",
        "'empty' has 0",
        "fewer than 15 distinct images (2): 'a' has 12",
    ):
        assert part in str(caught.value)


def test_unknown_class_error_suggests_nearest_name(select_rows, tmp_path):
    with pytest.raises(ParafoveaError, match="Did you mean 'forest'"):
        select_rows(
            write_image_directory(tmp_path / "s", {"forest": 1, "coast": 1}),
            classes=["forrest", "coast"],
        )


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize(
    "layout", ["data_large/o/{}", "data_256/o/{}", "places365_standard/train/{}"]
)
def test_places_is_split_in_name_order(tmp_path, layout, is_archived):
    counts = {layout.format(name): 7 for name in ("ocean", "office", "office_building")}
    copy = write_image_directory(tmp_path / "places", counts)
    shutil.copy(copy / layout.format("ocean/00.png"), copy / layout.format("ocean/05.png"))
    if is_archived:
        with tarfile.open(tmp_path / "copy.tar", "w") as tar:
            tar.add(copy / layout.split("/")[0], layout.split("/")[0])
    dataset = {"source": "places365", "path": str(tmp_path / "copy.tar" if is_archived else copy)}
    dataset |= {"classes": ["office", "ocean"], "per_class": {"train": 4, "val": 1, "test": 2}}
    config = TINY_CONFIG | REFERENCE_ONLY | {"dataset": dataset}
    rows = Manifest.read(run_study(config, tmp_path, "render").paths.manifest_file).rows
    assert (
        " ".join(f"{row.label[1]}{row.path[-5]}" for row in rows)
        == "f0 f1 f2 f3 c0 c1 c2 f4 c3 f5 f6 c4 c6"
    )
    assert ("select",) not in list_pending_jobs(config, tmp_path)


def test_csv_text_is_escaped_and_round_trips(tmp_path):
    names = ["=1+1", "+x", "-x", "@x", "'x", "<b>", "a b;c", 'a,"b"', "NA", "007"]
    write_csv(tmp_path / "a.csv", ["name", "value"], [(name, -1.5) for name in names])
    assert not any(line[0] in "=+-@" for line in (tmp_path / "a.csv").read_text().splitlines())
    assert read_csv(tmp_path / "a.csv") == [{"name": name, "value": "-1.5"} for name in names]


def build_config(path, **dataset):
    return {"preset": "laptop", "name": "own", "dataset": {"path": str(path), **dataset}}


def reencode_image(source, target, side=56):
    Image.open(source).resize((side, side)).save(target, quality=80)


def test_reencoded_copies_do_not_affect_splits(select_rows, image_directory, tmp_path):
    clean = select_rows(image_directory)
    for path in sorted(image_directory.glob("*/*.png")):
        reencode_image(path, path.with_suffix(".jpg"))
    study = run_study(build_config(image_directory), tmp_path, "select")
    assert Manifest.read(study.paths.manifest_file).rows == clean
    dropped = [
        copy.path
        for copy in read_duplicate_table(get_duplicates_path(study))
        if copy.status != "kept"
    ]
    assert sorted(dropped) == sorted(
        str(p.relative_to(image_directory)) for p in image_directory.glob("*/*.jpg")
    )
    text = describe_duplicates(study)
    assert (
        "We dropped 32 files for repeating another. No picture was found in more than one" in text
    )
    assert len(select_rows(image_directory, duplicates="exact")) == 2 * len(clean)


def test_near_duplicates_across_predefined_splits_are_kept_and_reported(tmp_path, caplog):
    root = write_image_directory(
        tmp_path / "s", {f"{split}/{label}": 2 for split in SIZES for label in "ab"}
    )
    reencode_image(root / "test/a/00.png", root / "train/a/leak.jpg")
    study = run_study(build_config(root), tmp_path, "select")
    assert len(Manifest.read(study.paths.manifest_file).rows) == 13
    assert "test/a/00.png (test), train/a/leak.jpg (train)" in caplog.text
    assert (
        "1 picture was in more than one of them: test/a/00.png (test) = train/a/leak.jpg (train)."
    ) in describe_duplicates(study)


def test_format_1_manifest_is_kept_and_reported_as_unchecked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = extract_format1_study(tmp_path)
    before = (tmp_path / "results/stored/manifest.csv").read_bytes()
    assert ("select",) not in list_pending_jobs(config, tmp_path)
    study = run_study(config, tmp_path, "select")
    assert study.paths.manifest_file.read_bytes() == before
    assert "were not ruled out" in describe_duplicates(study)


@pytest.fixture
def table_config(tmp_path):
    """The config of a flat directory with a table: eight groups of three images per class."""
    root = write_image_directory(tmp_path / "s", {"flat": 48}) / "flat"
    rows = [f"{n:02}.png;{'ab'[n % 2]};P{n // 6}" for n in range(48)]
    (root / "labels.csv").write_text("\n".join(["File;Class;Photographer", *rows]))
    return build_config(
        root, labels="labels.csv", columns={"path": "file", "group": "photographer"}
    )


def test_table_defines_classes_and_groups(table_config, tmp_path):
    rows = Manifest.read(run_study(table_config, tmp_path, "select").paths.manifest_file).rows
    for row in rows:
        index = int(row.path[:2])
        assert (row.label, row.group) == ("ab"[index % 2], f"p{index // 6}")
    assert len({(row.group, row.split) for row in rows}) == 8
    assert Counter(row.split for row in rows) == {"train": 36, "val": 4, "test": 6}


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [(";", "\t", False), ("P", "p", False), ("00.png;a", "00.png;b", True), ("a;P0", "a;P1", True)],
)
def test_staleness_depends_on_table_content_not_formatting(
    table_config, tmp_path, old, new, is_stale
):
    run_study(table_config, tmp_path, "select")
    table = tmp_path / "s/flat/labels.csv"
    table.write_text(table.read_text().replace(old, new))
    assert (("select",) in list_pending_jobs(table_config, tmp_path)) == is_stale


def test_rejects_table_modified_after_planning(table_config, tmp_path):
    start, moves = plan_study(table_config, tmp_path, ["select"])
    study = start.apply_plan(moves)
    table = tmp_path / "s/flat/labels.csv"
    table.write_text(table.read_text().replace("00.png;a", "00.png;b"))
    with pytest.raises(ParafoveaError, match="labels.csv has changed since"):
        run_job(SelectionJob.get_or_create(study))


def test_subdirectories_are_groups_only_if_enabled(select_rows, tmp_path):
    root = write_image_directory(
        tmp_path / "s", {f"{label}/video{n}": 3 for label in "ab" for n in range(6)}
    )
    rows = select_rows(root, groups=True)
    assert len({(row.path.split("/")[1], row.split) for row in rows}) == 6
    fingerprint_rows = sorted([path.parts[-3], "", hash_file(path)] for path in root.rglob("*.png"))
    expected = hashlib.sha256(
        json.dumps([fingerprint_rows], separators=(",", ":")).encode()
    ).hexdigest()[:16]
    for groups in (False, True):
        study = plan_study(build_config(root, groups=groups), tmp_path)[0].study
        assert (study.fingerprints.dataset.fingerprint == expected) != groups


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"labels": "gone.csv"}, "Could not read .*gone.csv"),
        ({"labels": "a.csv", "columns": {"label": "x"}}, "'label' is not one of path, class"),
        ({"columns": {"path": "x"}}, "dataset.labels is needed too"),
        ({"labels": "a.csv", "groups": True}, "its group column gives the groups"),
        ({"groups": True}, "no subdirectories in its class"),
    ],
)
def test_settings_for_labels_are_checked_before_any_job(
    image_directory, tmp_path, dataset, message
):
    with pytest.raises(ParafoveaError, match=message):
        list_pending_jobs(build_config(image_directory, **dataset), tmp_path)
