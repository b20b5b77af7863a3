"""Classes, splits and groups from directories and from tables. No image is opened."""

import os

import pytest

from parafovea.data.class_directories import list_directory
from parafovea.data.label_table import list_table
from parafovea.data.listing import ListingEntry
from parafovea.errors import ParafoveaError


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.fixture
def list_from_text(tmp_path):
    root = create_files(tmp_path / "scenes", "1.jpg", "2.JPG", "3.jpg", "old/4.png", "new/4.png")

    def write_and_list(text, columns=None, classes=None):
        (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
        return list_table(root, tmp_path / "labels.csv", columns or {}, classes)

    return write_and_list


def test_parses_table_exported_from_spreadsheet(list_from_text):
    listing = list_from_text(
        "\ufeffOur scenes\n\nFile;Category;Photographer;Split\n"
        "C:\\data\\scenes\\old\\4.png;010;Ann ;Testing\n;;;\n2.jpg;fore\u0302t;BO;train\n"
        "1;010;bo;TRAIN\n1.jpg;010;Bo;train\n",
        {"path": "file", "class": "category", "group": "photographer"},
    )
    assert listing.entries == [
        ListingEntry("1.jpg", "010", "train", "bo"),
        ListingEntry("2.JPG", "forêt", "train", "bo"),
        ListingEntry("old/4.png", "010", "test", "ann"),
    ]
    assert listing.classes == ["010", "forêt"]
    assert listing.predefined_splits == {"train", "test"}
    assert listing.unlabelled_count == 2


def test_empty_split_cell_defaults_to_train(list_from_text):
    listing = list_from_text("path,class,split\n1.jpg,a,\n2.JPG,b,test\n")
    assert [entry.split for entry in listing.entries] == ["train", "test"]
    assert (
        list_from_text("path,class,split,group\n1.jpg,a,,\n2.JPG,b,,\n").predefined_splits == set()
    )


def test_reports_all_table_errors_together(list_from_text):
    with pytest.raises(ParafoveaError) as caught:
        list_from_text(
            "path,class,split,group\n1.jpg,a,train,x\n1.JPG,b,train,x\n9.jpg,a,train,x\n"
            "4.png,a,train,x\n2.JPG,,train,x\n3.jpg,A,,\nold/4.png,b,dev,y\n,b,test,y\n"
        )
    for part in (
        "in more than one way (1): 1.jpg is a, train, x on line 2 and b, train, x on line 3",
        "not among the images (1): line 4: 9.jpg",
        "line 5: 4.png may be new/4.png or old/4.png",
        "without a group, though others have one (1): line 7: 3.jpg",
        "without a split, though others are in train (1): line 7: 3.jpg",
        "line 8: old/4.png has 'dev'",
        "name no file (1): line 9",
        "dataset.classes (1): 'A' and 'a'",
    ):
        assert part in str(caught.value)


def test_only_selected_classes_require_files(list_from_text):
    text = "path,class\n1.jpg,a\n2.JPG,A\n9.jpg,c\n"
    assert list_from_text(text, classes=["a", "A"]).entries == [
        ListingEntry("1.jpg", "a"),
        ListingEntry("2.JPG", "A"),
    ]
    with pytest.raises(ParafoveaError, match="more than one way .*1.jpg"):
        list_from_text(text + "1.jpg,c\n", classes=["a", "A"])


def test_subdirectories_are_groups_only_if_enabled(tmp_path):
    create_files(tmp_path, "a/Ann/day 1/1.jpg", "a/2.jpg", "b/ann/1.jpg", "b/bo/1.jpg")
    groups = [entry.group for entry in list_directory(tmp_path, None, groups=True).entries]
    assert groups == ["", "ann", "ann", "bo"]
    assert not any(entry.group for entry in list_directory(tmp_path, None).entries)


def test_rejects_group_in_two_predefined_splits(tmp_path, list_from_text):
    root = create_files(tmp_path / "given", "train/a/x/1.jpg", "train/b/y/1.jpg", "test/b/x/1.jpg")
    with pytest.raises(ParafoveaError, match="x: test/b/x/1.jpg is in test, train/a/x/1.jpg"):
        list_directory(root, None, groups=True)
    with pytest.raises(ParafoveaError, match="x: 1.jpg is in train, 3.jpg is in val"):
        list_from_text("path,class,split,group\n1.jpg,a,train,x\n3.jpg,b,valid,x\n")


def test_rejects_non_utf8_directory_name(tmp_path):
    create_files(tmp_path, "a/1.jpg", os.fsdecode(b"b/caf\xe9.jpg"), os.fsdecode(b"for\xeat/1.jpg"))
    for classes in (None, ["a", "forêt"]):
        with pytest.raises(ParafoveaError, match=r"not UTF-8:\n.*/for\\xeat$"):
            list_directory(tmp_path, classes)
    assert len(list_directory(tmp_path, ["a", "b"]).entries) == 2
