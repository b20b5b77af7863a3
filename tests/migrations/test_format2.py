"""A format 2 study loads completely and stays current."""

import json
import shutil
from pathlib import Path

import pytest
from support.helpers import (
    PLUGIN_CONFIG,
    count_planned_jobs,
    extract_stored_study,
    list_pending_jobs,
    plan_study,
    read_visible_files,
    run_study,
)

import parafovea
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_json
from parafovea.planner.planning import Planner
from parafovea.project import PROJECT
from parafovea.readers.tables import read_rows
from parafovea.training import settings as training_settings

ROOT = Path("results/stored")


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return extract_stored_study(tmp_path, 2)


def test_gains_resamples_without_its_data_set_and_keeps_its_estimates(config, tmp_path):
    del config["backbones"]["probe"]["resample_count"]
    shutil.rmtree("scenes")
    before = read_visible_files(ROOT)
    study = run_study(config, tmp_path, "hypotheses")
    changed = {name for name, data in read_visible_files(ROOT).items() if before.get(name) != data}
    assert {name.split("/")[0] for name in changed if "resample" not in name} <= {
        "config.yaml",
        "plugins",
        "provenance",
        "replaced",
        "tables",
    }
    assert {path.name for path in ROOT.glob("replaced/*/[!.]*")} <= {
        "figures",
        "report.html",
        "tables",
    }
    (row,) = read_rows(study, "hypotheses")
    assert row["value"] == 12.5
    assert not row["after_results"]
    assert len(list(ROOT.glob("networks/probe/*/resample-*"))) == 30


def test_redraws_without_its_images_and_data_set(config, tmp_path):
    del config["backbones"]["probe"]["resample_count"]
    for directory in ("scenes", ROOT / "images"):
        shutil.rmtree(directory)
    assert list_pending_jobs(config, tmp_path) == []


def test_loads_and_rebuilds_nothing(config, tmp_path):
    before = read_visible_files(ROOT)
    assert count_planned_jobs(config, tmp_path) == {}
    for _ in range(2):  # before and after its metadata is upgraded
        results = parafovea.load(ROOT)
        assert list(results.hypotheses.value) == [12.5]
        assert results.figure("probe/scotoma").axes and results.network("probe", "dim", run=1)
        assert list_pending_jobs(config, tmp_path) == []
        run_study(config, tmp_path)
    changed = {
        name for name, content in before.items() if read_visible_files(ROOT).get(name) != content
    }
    assert changed <= {"config.yaml", "provenance/study.json"}


def test_accepts_more_runs_without_its_inputs(config, tmp_path):
    shutil.rmtree("scenes")
    Path("gain.json").unlink()
    assert list_pending_jobs(config, tmp_path) == []
    pending = list_pending_jobs(config | {"runs": 3}, tmp_path)
    assert {key[-1] for key in pending if key[0] in ("render", "features", "train")} == {"2"}
    run_study(config | {"runs": 3}, tmp_path, "hypotheses")
    assert set(parafovea.load(ROOT).accuracy.run) == {0, 1, 2}


def test_a_file_in_params_is_tracked_from_the_first_invocation(config, tmp_path):
    assert ("render", "dim", "0") in list_pending_jobs(config | {"name": "other"}, tmp_path)
    run_study(config, tmp_path)
    assert [path.name for path in ROOT.glob("plugins/*/*.json")] == ["gain.json"]
    Path("gain.json").write_text('{"gain": 0.5}')
    with pytest.raises(ParafoveaError, match="gain.json, which a plug-in loaded, has changed"):
        list_pending_jobs(config, tmp_path)
    pending = list_pending_jobs(config | {"replace": True}, tmp_path)
    assert {key[2] for key in pending if key[0] == "train"} == {"dim"}


def test_networks_are_tied_to_their_pixel_checksums(config, tmp_path):
    run_study(config, tmp_path)
    metadata_path = ROOT / "images/blur/.shard-0.h5.receipt"
    metadata = json.loads(metadata_path.read_text())
    metadata_path.write_text(json.dumps(metadata | {"pixel_checksum": 1}))
    with pytest.raises(ParafoveaError, match="images/blur was rendered again"):
        list_pending_jobs(config, tmp_path)


def test_keeps_a_former_default_learning_rate(config, tmp_path):
    """e3053cc took this transformer for a convolutional network."""
    backbone = {"model": "timm/pit_ti_224.in1k", "pretrained": True}
    config["backbones"]["tuned"] = backbone
    state_path = ROOT / "provenance/study.json"
    state = json.loads(state_path.read_text())
    recorded = training_settings.read_backbone("tuned", backbone | {"lr": 0.001}, 2021)
    state["settings"]["backbones"]["tuned"] = vars(recorded)
    state_path.write_text(json.dumps(state))
    for _ in range(2):
        start, plan = plan_study(config, tmp_path, ["select"])
        assert start.apply_plan(plan).trained_backbones["tuned"].lr == 0.001


def test_a_study_keeps_its_defaults_but_not_a_removed_setting(study_directory, monkeypatch):
    table = training_settings._load_defaults_table()
    monkeypatch.setitem(table, "small", table["small"] | {"lr": 0.5})
    assert list_pending_jobs(PLUGIN_CONFIG, study_directory) == []
    assert Planner(PLUGIN_CONFIG | {"name": "new"}).study.trained_backbones["small"].lr == 0.5
    with pytest.raises(ParafoveaError, match="epochs: was 2, is now 15"):
        list_pending_jobs(PLUGIN_CONFIG | {"backbones": ["small"]}, study_directory)


@pytest.mark.parametrize("preset", ["demo", "laptop", "paper2020", "paper2021"])
def test_the_cache_keys_of_each_preset_are_those_of_format_2(config, preset):
    """A changed key would make stored artifacts stale. e3053cc computed the expected hashes."""
    expected = json.loads((PROJECT / "tests/fixtures/preset-cache-keys.json").read_text())[preset]
    dataset = {"dataset": {"path": "scenes"}} if preset == "laptop" else {}
    start = Planner(
        {"preset": preset, "codec": "deza" if "paper" in preset else "builtin"} | dataset
    )
    keys = {}
    for job in start.jobs:
        keys.setdefault(job.stage, set()).update(
            hash_json(artifact.cache_key, artifact.part) for artifact in job.outputs
        )
    assert {stage: hash_json(sorted(keys[stage]))[:16] for stage in expected} == expected


def test_stored_keys_do_not_follow_the_field_names(config, tmp_path):
    def list_stored_keys():
        state = json.loads((ROOT / "provenance/study.json").read_text())
        metadata = json.loads((ROOT / "images/blur/.shard-0.h5.receipt").read_text())
        records = (metadata, state["decisions"], state["facts"], state["facts"]["dataset"])
        return [set(record) for record in records]

    format2_keys = list_stored_keys()
    added_keys = [
        {"pixel_checksum", "added_pixel_checksums"},
        {"lineage", "defaults", "study_files", "file_settings"}
        | {"withdrawn_hypotheses", "base_manifest_revision", "forced_jobs"},
        {"directory", "aliases"},
        {
            "listing_revision",
            "has_reinterpreted_files",
            "found_counts",
            "estimated_counts",
            "notes",
        },
    ]
    run_study(config, tmp_path)
    assert list_stored_keys() == list(map(set.union, format2_keys, added_keys, strict=True))
