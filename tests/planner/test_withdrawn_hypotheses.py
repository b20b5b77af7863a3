"""A hypothesis that is removed or changed after its results exist stays listed and counted."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.helpers import (
    PLUGIN_CONFIG,
    extract_stored_study,
    list_pending_jobs,
    plan_study,
    run_study,
)

import parafovea
from parafovea.analysis.results import Predictions
from parafovea.report.summary import format_summary

IID = {"experiment": "generalization", "measure": "iid"}
STORED = "texture-beats-blur"
ROOT = Path("results/stored")


@pytest.fixture
def config(tmp_path, monkeypatch):
    """A finished format 2 study with the one hypothesis `STORED`."""
    monkeypatch.chdir(tmp_path)
    return extract_stored_study(tmp_path, 2)


def run_hypotheses(config, hypotheses):
    run_study(config | {"hypotheses": hypotheses}, Path.cwd(), "hypotheses")
    return parafovea.load(ROOT).hypotheses.set_index("hypothesis")


def test_removal_changes_only_the_withdrawn_column_until_it_is_restored(config, monkeypatch):
    hypotheses = config["hypotheses"] | {"=negative": IID | {"expect": "blur > texture"}}
    run_study(config | {"hypotheses": hypotheses}, Path.cwd(), "statistics")
    # These networks are at chance, which would leave no intervals to compare. Retention is
    # undefined for them, so the patch must follow the statistics job.
    monkeypatch.setattr(Predictions, "find_chance_level_runs", lambda *_: np.zeros(2, bool))
    before = run_hypotheses(config, hypotheses)
    assert before.value["=negative"] < 0 and before.low.notna().all()
    assert not before.withdrawn.any()
    for _ in range(2):
        after = run_hypotheses(config, config["hypotheses"])
        pd.testing.assert_frame_equal(after.iloc[:, :-1], before.iloc[:, :-1])
        assert list(after.withdrawn) == [False, True]
    pd.testing.assert_frame_equal(run_hypotheses(config, hypotheses), before)


def test_renaming_withdraws_nothing_and_changing_does(config):
    hypothesis = config["hypotheses"][STORED]
    assert run_hypotheses(config, {"new": hypothesis}).withdrawn.to_dict() == {"new": False}
    table = run_hypotheses(config, {"new": hypothesis | {"margin": 1}})
    assert list(table.index) == ["new", "new"]
    assert list(table.margin) == [1, 0] and list(table.withdrawn) == [False, True]


@pytest.mark.parametrize("has_results", [False, True])
def test_only_a_hypothesis_with_results_is_withdrawn(config, tmp_path, has_results):
    config["experiments"]["glaucoma"] = {"levels": [0, 1]}
    extra = {"experiment": "glaucoma", "measure": "auc", "expect": "dim > blur"}
    stated = config | {"hypotheses": config["hypotheses"] | {"extra": extra}}
    if has_results:
        run_study(stated, tmp_path, "evaluate")
    else:
        planner, plan = plan_study(stated, tmp_path)
        planner.apply_plan(plan)
    for _ in range(2):  # the second run sees results that were computed after the removal
        table = run_hypotheses(config, config["hypotheses"])
    assert list(table.index[table.withdrawn]) == (["extra"] if has_results else [])


def test_report_lists_it_when_its_system_and_all_hypotheses_are_removed(config, tmp_path):
    config |= {"systems": {"dim": config["systems"]["dim"]}, "hypotheses": {}}
    del config["experiments"]["scotoma"]
    study = run_study(config, tmp_path)
    (row,) = parafovea.load(ROOT).hypotheses.itertuples()
    assert (row.hypothesis, row.value, row.withdrawn) == (STORED, 12.5, True)
    page = study.paths.report_file.read_text()
    assert "1 withdrawn." in page and "removed or changed after their results existed" in page
    assert any(STORED in line and "withdrawn" in line for line in format_summary(study))
    assert list_pending_jobs(config, tmp_path) == []


def test_removal_under_format2_counts_once_the_hypotheses_change(config, tmp_path):
    path = ROOT / "provenance/hypotheses.json"
    record = json.loads(path.read_text())
    (entry,) = record.values()
    record["a"] = entry | {"hypothesis": "late", "after_results": True}
    record["b"] = entry | {"hypothesis": "never-run"}
    record["c"] = entry | {"hypothesis": "reported"}
    path.write_text(json.dumps(record))
    archived_path = ROOT / "replaced/1/tables/hypotheses.csv"
    archived_path.parent.mkdir(parents=True)
    archived_path.write_text(
        (ROOT / "tables/hypotheses.csv").read_text().replace(STORED, "reported")
    )
    assert list_pending_jobs(config, tmp_path) == []
    assert not parafovea.load(ROOT).hypotheses.withdrawn.iloc[0]
    table = run_hypotheses(config, config["hypotheses"] | {"more": IID | {"expect": "dim > blur"}})
    assert list(table.index[table.withdrawn]) == ["late", "reported"]
    assert table.value["reported"] == 12.5


def test_growing_the_test_set_withdraws_nothing(study_directory):
    config = PLUGIN_CONFIG | {"hypotheses": {"brighter": IID | {"expect": "same > dim"}}}
    run_study(config, study_directory, "hypotheses")
    config["dataset"] = {"path": "scenes", "per_class": {"train": 4, "val": 1, "test": 3}}
    study = run_study(config, study_directory, "hypotheses")
    assert list(parafovea.load(study.paths.root).hypotheses.withdrawn) == [False]
