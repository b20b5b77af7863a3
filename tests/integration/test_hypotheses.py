"""Post hoc hypotheses, checkpoint selection and stored plug-ins in a whole study."""

import shutil
from pathlib import Path

import pytest
from support.helpers import PLUGIN_CONFIG, PLUGIN_SOURCE, run_study

import parafovea
from parafovea.readers import comparisons
from parafovea.study import plugin_copies

IID = {"experiment": "generalization", "measure": "iid"}


def read_post_hoc_flags(config, study_directory):
    run_study(config, study_directory, "hypotheses")
    table = parafovea.load("results/plain").hypotheses
    return dict(zip(table.hypothesis, table.after_results, strict=True))


def test_hypothesis_is_post_hoc_if_its_results_existed(study_directory):
    systems = PLUGIN_CONFIG["systems"] | {
        "new": PLUGIN_CONFIG["systems"]["dim"] | {"augment": ["crop"]}
    }
    hypotheses = {"old": IID | {"expect": "same > dim"}, "fresh": IID | {"expect": "new > dim"}}
    config = PLUGIN_CONFIG | {"systems": systems}
    assert read_post_hoc_flags(config | {"hypotheses": hypotheses}, study_directory) == {
        "old": True,
        "fresh": False,
    }
    hypotheses = {"renamed": hypotheses["fresh"], "turned": IID | {"expect": "new < dim"}}
    assert read_post_hoc_flags(config | {"hypotheses": hypotheses}, study_directory) == {
        "renamed": False,
        "turned": True,
        "old": True,  # withdrawn
    }


def test_other_systems_change_no_verdict(reported_study, tmp_path):
    shutil.copytree(reported_study.paths.root, tmp_path / "results/tiny")
    config = reported_study.settings.to_stored_config()
    config["systems"] = {key: config["systems"][key] for key in ("reference", "foveation-texture")}
    config["experiments"] = {
        key: config["experiments"][key] for key in ("generalization", "scotoma")
    }
    subset_path = run_study(config, tmp_path, "hypotheses").paths.get_table_file("hypotheses")
    assert subset_path.read_text() == reported_study.paths.get_table_file("hypotheses").read_text()
    assert parafovea.load(reported_study.paths.root).hypotheses.low.notna().all()


def test_the_best_checkpoint_is_chosen_on_validation(evaluated_study, tmp_path):
    shutil.copytree(evaluated_study.paths.root, tmp_path / "results/tiny")
    config = evaluated_study.settings.to_stored_config() | {"experiments": ["generalization"]}
    config["backbones"]["small"]["headline"] = "best"
    with pytest.MonkeyPatch.context() as patch:

        def read_histories_with_peaks(*arguments, read=comparisons.read_histories):
            curves = read(*arguments)
            curves[2, 0, 1] = 101
            curves[2, 1, 6] = 101
            return curves

        patch.setattr(comparisons, "read_histories", read_histories_with_peaks)
        study = parafovea.load(run_study(config, tmp_path, "statistics").paths.root)
    headline_rows = study.measures.query("headline").sort_values(["system", "run"])
    assert list(headline_rows.epoch) == [1, 6] * 4
    iid_rows = study.accuracy.query("system == tested_on and epoch == 1 + 5 * run")
    means = iid_rows.groupby("system").accuracy.mean()
    tests = study.tests.query("headline and measure == 'iid'")
    assert len(tests) == 6 and tests.epoch.isna().all()
    assert list(tests.mean_diff) == pytest.approx(list(means[tests.a].array - means[tests.b].array))


def test_study_stores_copies_of_plugins_and_their_imports(study_directory):
    (copy,) = Path("results/plain/plugins").iterdir()
    assert (copy / "mine.py").read_text() == PLUGIN_SOURCE and (copy / "my_gain.py").exists()
    study = run_study(PLUGIN_CONFIG, study_directory)
    Path("my_gain.py").write_text("GAIN = 0.5\n")
    reference = study.get_transform("dim").transform
    with plugin_copies.use_recorded_plugin(study, reference, {}, {}) as recorded:
        assert recorded == f"{study_directory / copy}/mine.py:dim"
