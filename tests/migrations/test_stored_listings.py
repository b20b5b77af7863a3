"""Studies that e3053cc trained on data sets which are now listed or decoded differently.

`table` has splits in its paths and a class NA. `maps` has maps beside its photographs, a .j2k file,
and a .pbm file among its pre-rendered images. `selected` and `unselected` share a data set with one
narrow-range PNG, which only the manifest of `selected` lists.
"""

import shutil
import tarfile
from pathlib import Path

import pytest
import yaml
from support.helpers import list_pending_jobs, plan_study, run_study

from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.media.colour_headers import REINTERPRETED_TAG
from parafovea.planner.input_hashing import fingerprint_input
from parafovea.project import PROJECT


@pytest.fixture(autouse=True)
def _extract_studies(tmp_path, monkeypatch):
    with tarfile.open(PROJECT / "tests/fixtures/format-2-listings.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def read_config(name):
    return yaml.safe_load(Path(f"{name}.yaml").read_text())


def list_pending_stages(config):
    return {key[0] for key in list_pending_jobs(config, Path())}


def read_artifacts(name):
    root = Path("results", name)
    paths = [root / "manifest.csv", *root.glob("networks/**/*.safetensors")]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", ["table", "maps", "selected", "unselected"])
def test_an_untouched_study_stays_current_at_every_invocation(name):
    artifacts = read_artifacts(name)
    config = read_config(name)
    for _ in range(2):
        assert not list_pending_stages(config) & {"select", "counterparts", "render", "train"}
        run_study(config, Path(), "train")
    Path("results", name, "provenance/study.json").unlink()
    Path("results", name, "manifest.csv").unlink()
    run_study(config, Path(), "train")
    assert read_artifacts(name) == artifacts and len(artifacts) > 1


@pytest.mark.parametrize(("name", "note"), [("table", "other images"), ("maps", "masks, maps")])
def test_a_stored_study_notes_how_a_new_listing_differs(name, note):
    assert note in plan_study(read_config(name), Path())[0].study.fingerprints.dataset.notes[-1]


@pytest.mark.parametrize("changes", [{"name": "new"}, {"seed": 9, "replace": True}])
def test_a_new_selection_uses_the_current_listing(changes):
    with pytest.raises(ParafoveaError, match="appear to be masks"):
        plan_study(read_config("maps") | changes, Path())
    study = plan_study(read_config("table") | changes, Path())[0].study
    assert study.classes == ["a", "b"] and study.fingerprints.dataset.image_counts["val"] == 2


def test_a_new_study_detects_an_added_j2k_file():
    config = read_config("unselected") | {"name": "new"}
    run_study(config, Path(), "select")
    shutil.copy("maps/a/extra.j2k", "colour/a")
    assert "select" in list_pending_stages(config)


@pytest.mark.parametrize("name", ["selected", "unselected"])
def test_only_a_selected_file_with_new_pixels_prevents_mixing(name):
    config = read_config(name)
    manifest = Manifest.read(Path("results", name, "manifest.csv"))
    assert any("narrow" in row.path for row in manifest.rows) == (name == "selected")
    config["systems"]["blurred"] = {"transform": "uniform_blur", "sigma": 1, "input": "source"}
    if name == "selected":
        with pytest.raises(ParafoveaError, match="image reading now gives other results"):
            plan_study(config, Path())
    else:
        assert "render" in list_pending_stages(config)


def test_a_new_study_does_not_reuse_images_that_were_decoded_differently():
    config = read_config("selected") | {"name": "new"}
    run_study(config, Path(), "select")
    assert {"render", "train"} <= list_pending_stages(config)


def test_prerendered_images_with_new_pixels_get_another_fingerprint():
    assert not fingerprint_input("images", "prerendered").endswith(REINTERPRETED_TAG)
    shutil.copy("colour/a/narrow.png", "prerendered/a/0.png")
    assert fingerprint_input("images", "prerendered").endswith(REINTERPRETED_TAG)
