import gzip
import hashlib
import io
import signal
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import pytest

from parafovea.data import places365
from parafovea.data.places365 import (
    ARCHIVES,
    CLASSES,
    check_classes,
    find_class_directories,
    find_copy,
)
from parafovea.data.places365_archive import extract_archive
from parafovea.errors import ParafoveaError

LARGE, SMALL, EASY = (ARCHIVES[key].file_name for key in ("large", "256", "easyformat"))
LETTERED = ["data_large", "data_256", "data_large_standard", "data_256_standard"]
LAYOUTS = [*LETTERED, "places365_standard"]
CLASS_DIRECTORIES = {
    "church-indoor": "c/church/indoor",
    "church-outdoor": "c/church/outdoor",
    "home_office": "h/home_office",
    "office": "o/office",
    "office_building": "o/office_building",
}
SELECTED_CLASSES = ["office", "church-indoor"]
EXPECTED = {f"{name}/{i}.jpg": f"{name} {i}".encode() for name in SELECTED_CLASSES for i in (1, 2)}


def build_files(layout):
    files = {}
    for name, directory in CLASS_DIRECTORIES.items():
        if layout == "places365_standard":
            files[f"{layout}/val/{name}/val_1.jpg"] = b"validation"
            directory = f"train/{name}"
        files |= {f"{layout}/{directory}/{i}.jpg": f"{name} {i}".encode() for i in (1, 2)}
    return files


def build_member(name, member_type, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = member_type, link
    return info


def write_tar(path, files, extra=()):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        for info in extra:
            tar.addfile(info)
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def read_images(root):
    directories = find_class_directories(root, SELECTED_CLASSES)
    assert list(directories) == SELECTED_CLASSES
    return {
        f"{name}/{f.name}": f.read_bytes()
        for name in directories
        for f in directories[name].iterdir()
    }


def read_tree(root):
    files = (f for f in root.rglob("*") if f.is_file() and f.suffix != ".lock")
    return {str(f.relative_to(root)): f.read_bytes() for f in files}


def test_class_list_rebuilds_the_official_file():
    lines = [f"/{places365.get_lettered_directory(name)} {i}" for i, name in enumerate(CLASSES)]
    assert len(lines) == 365
    # The checksum that torchvision holds for categories_places365.txt.
    assert hashlib.md5("\n".join(lines).encode()).hexdigest() == "06c963b85866bd0649f97cb43dd16673"


def test_module_needs_only_the_standard_library():
    source = Path(places365.__file__).parents[2]
    command = [sys.executable, "-S", "-c", "import parafovea.data.places365"]
    subprocess.run(command, cwd=source, check=True)


def test_class_name_variants_are_normalized():
    for name in ("church/indoor", "church-indoor", "/c/church/indoor", "c/church/indoor/"):
        assert check_classes(["office", name, "/a/aquarium"]) == [*SELECTED_CLASSES, "aquarium"]


def test_reports_all_invalid_class_names():
    with pytest.raises(ParafoveaError) as error:
        check_classes(["aquarum", "office", "pub", "/o/office", "Forest Path", "/b/ocean", ""])
    lines = str(error.value).splitlines()[1:]
    hints = ["'aquarium'", "'pub-indoor'", "repeats 'office'", "'forest_path'", "'ocean'", "''"]
    for line, hint in zip(lines, hints, strict=True):
        assert hint in line


@pytest.mark.parametrize("layout", LAYOUTS)
def test_unpacked_layouts(tmp_path, layout):
    write_files(tmp_path, build_files(layout))
    root = tmp_path / layout / ("" if layout in LETTERED else "train")
    assert {find_copy(path) for path in (tmp_path, tmp_path / layout, root)} == {root}
    assert read_images(root) == EXPECTED


@pytest.mark.parametrize("prefix", ["", "./", "lab/places/"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_archived_layouts(tmp_path, layout, prefix):
    files = {prefix + name: data for name, data in build_files(layout).items()}
    directories = [build_member(name.rpartition("/")[0], tarfile.DIRTYPE) for name in files]
    tar = write_tar(tmp_path / "copy.tar", files, directories)
    extract_archive(find_copy(tar), ["/o/office", "church/indoor"], tmp_path / "out")
    assert read_tree(tmp_path / "out") == read_images(tmp_path / "out") == EXPECTED


def test_prefers_higher_resolution_then_extracted_copy(tmp_path):
    (tmp_path / "data_large_standard").mkdir()  # empty, so never a copy
    for preferred in (EASY, SMALL, "places365_standard", "data_256", LARGE, "data_large"):
        if preferred.endswith(".tar"):
            write_tar(tmp_path / preferred, {})
        else:
            write_files(tmp_path, build_files(preferred))
        assert find_copy(tmp_path).relative_to(tmp_path).parts[0] == preferred


def test_rejects_paths_without_training_images(tmp_path):
    write_files(tmp_path, build_files("places365_standard") | build_files("data_256_challenge"))
    write_files(tmp_path, {"photos/office/1.jpg": b"", "train_256_places365challenge.tar": b""})
    (tmp_path / "alias").symlink_to("places365_standard/val")
    for name, message in {
        "absent": "does not exist",
        "photos": LARGE,
        "places365_standard/val": "training images",
        "alias": "training images",
        "data_256_challenge": "training images",
        "train_256_places365challenge.tar": "training images",
    }.items():
        with pytest.raises(ParafoveaError, match=message):
            find_copy(tmp_path / name)


def test_reports_all_missing_classes(tmp_path):
    files = build_files("data_256")
    classes = ["ocean", "office", "bridge"]
    write_files(tmp_path, files)
    (tmp_path / "data_256/o/ocean").mkdir()
    with pytest.raises(ParafoveaError, match=r":\n  - ocean\n  - bridge\n"):
        find_class_directories(tmp_path / "data_256", classes)
    with pytest.raises(ParafoveaError, match=r":\n  - ocean\n  - bridge\n"):
        extract_archive(write_tar(tmp_path / SMALL, files), classes, tmp_path / "out")
    assert not (tmp_path / "out").exists()


CORRUPTIONS = {  # members take 1024 bytes each; the ninth and tenth are not selected
    "cut between members": lambda data: data[: 9 * 1024],
    "cut in a header": lambda data: data[: 9 * 1024 + 100],
    "cut in a chosen image": lambda data: data[: 7 * 1024 + 515],
    "cut in another image": lambda data: data[: 9 * 1024 + 515],
    "damaged header": lambda data: data[: 7 * 1024] + b"?" + data[7 * 1024 + 1 :],
    "hole": lambda data: data[: 7 * 1024] + bytes(2048) + data[9 * 1024 :],
    "reserved space": lambda data: data[: 7 * 1024] + bytes(3 << 20),
    "compressed": gzip.compress,
    "web page": lambda data: b"<html>" * 200,
    "empty": lambda data: b"",
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_tar_leaves_no_output(tmp_path, corruption):
    tar = write_tar(tmp_path / SMALL, build_files("data_256"))
    tar.write_bytes(CORRUPTIONS[corruption](tar.read_bytes()))
    with pytest.raises(ParafoveaError, match="cut short"):
        extract_archive(tar, SELECTED_CLASSES, tmp_path / "out")
    assert list(read_tree(tmp_path)) == [SMALL]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "member_type", "message"),
    [
        ("../../escaped.jpg", tarfile.REGTYPE, "outside"),
        ("data_256/o/office/../../../../../escaped.jpg", tarfile.REGTYPE, "outside"),
        ("{outside}/data_256/o/office/3.jpg", tarfile.REGTYPE, "outside"),
        ("data_256/o/office/1.jpg", tarfile.SYMTYPE, "link"),
        ("data_256/o/office/1.jpg", tarfile.LNKTYPE, "link"),
        ("data_256/o/office/3.jpg", tarfile.FIFOTYPE, "special"),
        ("data_256/o/office/1.jpg", tarfile.REGTYPE, "more than one copy"),
        ("data_large/o/office/3.jpg", tarfile.REGTYPE, "more than one copy"),
    ],
)
def test_rejects_unsafe_or_ambiguous_members(tmp_path, name, member_type, message):
    invalid_member = build_member(
        name.format(outside=tmp_path), member_type, str(tmp_path / "escaped.jpg")
    )
    tar = write_tar(tmp_path / SMALL, build_files("data_256"), [invalid_member])
    with pytest.raises(ParafoveaError, match=message):
        extract_archive(tar, SELECTED_CLASSES, tmp_path / "a/b/c/out")
    assert list(read_tree(tmp_path)) == [SMALL]


def test_symlinked_class_directory_is_not_followed(tmp_path):
    (tmp_path / "outside").mkdir()
    link = build_member("data_256/o/office", tarfile.SYMTYPE, str(tmp_path / "outside"))
    extract_archive(
        write_tar(tmp_path / SMALL, build_files("data_256"), [link]),
        SELECTED_CLASSES,
        tmp_path / "out",
    )
    assert read_tree(tmp_path / "out") == EXPECTED
    assert read_tree(tmp_path / "outside") == {}


def test_rejects_target_that_contains_the_tar(tmp_path):
    tar = write_tar(tmp_path / SMALL, build_files("data_256"))
    with pytest.raises(ParafoveaError, match="must not hold"):
        extract_archive(tar, SELECTED_CLASSES, tmp_path)
    assert tar.exists()


def test_killed_run_keeps_the_old_target_and_the_next_replaces_it(tmp_path):
    tar = write_tar(tmp_path / SMALL, build_files("data_256"))
    target = tmp_path / "out"
    write_files(target, {"ocean/1.jpg": b"old"})
    script = (
        "import os, pathlib, shutil, sys\n"
        "from parafovea.data.places365_archive import extract_archive\n"
        "shutil.copyfileobj = lambda *files: os.kill(os.getpid(), 9)\n"
        "extract_archive(pathlib.Path(sys.argv[1]), ['home_office'], pathlib.Path(sys.argv[2]))"
    )
    assert subprocess.run([sys.executable, "-c", script, tar, target]).returncode == -signal.SIGKILL
    assert read_tree(target) == {"ocean/1.jpg": b"old"}
    extract_archive(tar, SELECTED_CLASSES, target)
    assert read_tree(target) == EXPECTED
    assert len(read_tree(tmp_path)) == len(EXPECTED) + 1


def test_unselected_members_are_neither_read_nor_cached(tmp_path, monkeypatch):
    others = {f"data_256/o/ocean/{i}.jpg": b"" for i in range(2000)}
    others["data_256/o/ocean/large.jpg"] = bytes(20 << 20)
    tar = write_tar(tmp_path / SMALL, build_files("data_256") | others)
    memory_samples = []
    read_sizes = []

    class InstrumentedFile(io.FileIO):
        def read(self, size):
            memory_samples.append(tracemalloc.get_traced_memory()[0])
            data = super().read(size)
            read_sizes.append(len(data))
            return data

    real_open = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *args, **kw: (
            InstrumentedFile(path) if path == tar else real_open(path, *args, **kw)
        ),
    )
    tracemalloc.start()
    try:
        extract_archive(tar, SELECTED_CLASSES, tmp_path / "out")
    finally:
        tracemalloc.stop()
    assert sum(read_sizes) < 2 << 20
    assert memory_samples[-1] - memory_samples[100] < 400_000  # cached members would add 900 kB
