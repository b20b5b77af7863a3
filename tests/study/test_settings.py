import re
from collections import Counter
from pathlib import Path

import pytest
import yaml
from snakemake.cli import parse_config
from support.helpers import list_pending_jobs, plan_study, run_snakemake_command
from torchvision import models

from parafovea.data.settings import Dataset, PerClass
from parafovea.errors import ParafoveaError
from parafovea.experiments.registry import Experiment
from parafovea.models.settings import CheckpointConfig
from parafovea.planner import study_state
from parafovea.planner.disk_space import check_disk_space
from parafovea.project import PROJECT, read_yaml
from parafovea.schema import SettingsError, list_keys, parse_field, parse_settings, to_config
from parafovea.study.config_files import read_study_file
from parafovea.study.settings import DecoderTraining, Settings, System, resolve_settings
from parafovea.training.settings import TrainingConfig
from parafovea.transforms.kinds import KINDS, PluginTransform


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run: 3", "run: unknown key. Did you mean 'runs'"),
        ("runs: 0", "runs: 0 is less"),
        ("runs: 2.5", "runs: 2.5 is not"),
        ("preset: papers", "preset"),
        ("preset: laptop", "dataset.path"),
        ("dataset: {path: scenes}", "generated scenes have no path"),
        ("dataset: {per_class: {trian: 3}}", "dataset.per_class.trian"),
        ("dataset: {source: folder, path: x, classes: [no, maybe]}", "in quotes"),
        ("{preset: paper2021, dataset: {classes: [ocean, ofice]}}", "Did you mean 'office'"),
        ("name: ../up", "cannot be a folder name"),
        ("name: a/b", "cannot be a folder name"),
        ("systems: {'<b>': {transform: reference}}", "cannot be a folder name"),
        ("systems: {A: {transform: reference}, a: {transform: texture}}", "only in case"),
        ("systems: {a: {transform: textur}}", "systems.a.transform.*Did you mean 'texture'"),
        ("systems: {a: {transform: reference, scale: 0.4}}", "systems.a.scale: does not apply"),
        ("systems: {a: {transform: uniform_blur}}", "systems.a.match"),
        ("systems: {a: {transform: uniform_blur, match: a}}", "systems.a.match"),
        ("backbones: {small: {lr: fast}}", "backbones.small.lr"),
        ("backbones: {small: {lr: .nan}}", "backbones.small.lr"),
        ("backbones: {small: {checkpoints: [20]}}", "backbones.small.checkpoints"),
        ("backbones: {small: {headline: 7}}", "backbones.small.headline"),
        (
            "backbones: {small: {weights: {reference: a.pth}}}",
            "backbones.small.classes: must be given",
        ),
        ("backbones: [alexnett]", "Did you mean 'alexnet'"),
        ("experiments: [scotma]", "Did you mean 'scotoma'"),
        ("experiments: [scotoma, scotoma]", "twice"),
        ("experiments: {scotoma: {levels: [0, 50]}}", "scotoma.levels"),
        ("experiments: {window_conflict: {levels: [0, 0.5]}}", "window_conflict.levels"),
        ("experiments: {scotoma: {checkpoints: [2]}}", "no checkpoint at"),
        ("stimuli_from: refrence", "Did you mean 'reference'"),
        ("seed: &a [*a]", "nest over"),
    ],
)
def test_rejects_invalid_setting_by_key(text, message):
    with pytest.raises(ParafoveaError, match=message):
        resolve_settings(yaml.safe_load(text))


def test_reports_all_errors_in_file_order():
    config = {"shards": True, "runz": 1, "dataset": {"classes": [1.5]}, "seed": "-1e3"}
    with pytest.raises(SettingsError) as raised:
        parse_settings(Settings, config)
    assert raised.value.errors == (
        ("shards", "True is not a number"),
        ("runz", "unknown key. Did you mean 'runs'?"),
        ("dataset.classes", "1.5 is not text"),
        ("dataset.classes", "needs at least 2 entries, and has 1"),
        ("seed", "-1e3 is less than 0"),
        ("name", "must be given"),
    )


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("epochs", "1e3", 1000),
        ("lr", 1, 1.0),
        ("milestones", 3, (3,)),
        ("nesterov", "Off", False),
        ("headline", "best", "best"),
        ("headline", "07", 7),
        ("size_multiple", "null", None),
    ],
)
def test_coerces_value_to_field_type(key, value, expected):
    assert repr(parse_field(TrainingConfig, key, value)) == repr(expected)


def test_bom_crlf_and_shorthand_resolve_like_clean_config(tmp_path):
    raw_text = "\ufeffpreset: laptop\r\nname: 2021\r\ndataset: {path: ~/x, classes: [1, 2]}\r\n"
    raw_text += "backbones:\r\n  small:\r\n    lr: 1e-3\r\n  alexnet:\r\n"
    (tmp_path / "a.yaml").write_bytes(raw_text.encode())
    clean = {
        "preset": "laptop",
        "name": "2021",
        "backbones": {"small": {"lr": 0.001}, "alexnet": {}},
    }
    clean["dataset"] = {"path": str(Path.home() / "x"), "classes": ["1", "2"]}
    assert resolve_settings(read_study_file(tmp_path / "a.yaml")) == resolve_settings(clean)


def test_coerces_nested_command_line_values():
    argument = "backbones={small: {epochs: 3, nesterov: false, lr: 1, params: {dropout: 0.5}}}"
    expected = {"small": {"epochs": 3, "nesterov": False, "lr": 1.0, "params": {"dropout": 0.5}}}
    assert resolve_settings(parse_config([argument])) == resolve_settings({"backbones": expected})


def test_preserves_numeric_looking_strings(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text(
        "preset: laptop\nname: 2024_01\nruns: 010\ncompile: yes\n"
        "dataset: {path: x, classes: [001, 010, 1.10, no, 0x1F, 2024-01-02, 1:30]}\n"
        "backbones: {small: {params: {a: 010, b: '007', c: on, d: 'on', e: 1e-3, f: 20_000}}}"
    )
    settings = resolve_settings(read_study_file(path))
    assert settings.dataset.classes == ("001", "010", "1.10", "no", "0x1F", "2024-01-02", "1:30")
    assert (settings.name, settings.runs, settings.compile) == ("2024_01", 10, True)
    expected = {"a": 10, "b": "007", "c": True, "d": "on", "e": 0.001, "f": 20_000}
    assert settings.backbones["small"].params == expected
    assert resolve_settings(yaml.safe_load(yaml.safe_dump(settings.to_stored_config()))) == settings


def test_preserves_name_on_command_line(tmp_path):
    output = run_snakemake_command(
        {"runs": 1}, tmp_path, "--dry-run", "--config", "name=2024_01", "runs=02"
    )
    assert "results/2024_01/networks/small/reference/run-1/" in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"systems:\n  a: {}\n  a: {}", "line 3: 'a' is given twice"),
        ("runs: 2\nname: scènes".encode("cp1252"), "line 2: not UTF-8"),
        ("runs: 2".encode("utf-16"), "line 1: not UTF-8"),
        (b'runs: 2\ndataset: {path: "C:\\Users\\me"}', "line 2: a backslash in double quotes"),
        (b"runs: 2\ndataset:\n\tpath: x", "line 3: found character '.t'"),
    ],
)
def test_parse_error_names_file_line_and_cause(tmp_path, content, message):
    path = tmp_path / "a.yaml"
    path.write_bytes(content)
    with pytest.raises(ParafoveaError, match=f"a.yaml, {message}"):
        read_study_file(path)


def test_sections_replace_and_other_keys_merge():
    settings = resolve_settings(
        {"dataset": {"per_class": {"train": 9}}, "experiments": ["scotoma"]}
    )
    assert settings.dataset.split_sizes == {"train": 9, "val": 8, "test": 8}
    assert list(settings.experiments) == ["scotoma"]


@pytest.mark.parametrize("preset", ["demo", "paper2021", "paper2020"])
def test_saved_settings_round_trip(tmp_path, preset):
    study = plan_study({"preset": preset}, tmp_path)[0].study
    study_state.save_study(study)
    assert resolve_settings(read_yaml(study.paths.config_file)) == study.settings


@pytest.mark.parametrize(
    ("preset", "backbone", "epochs", "lr", "milestones", "checkpoints", "headline"),
    [
        ("paper2021", "alexnet", 120, 0.01, [30, 60], [0, 1, 5, 30, 70, 120], 120),
        ("paper2021", "resnet18", 80, 0.05, [16, 32], [0, 1, 4, 20, 60, 80], 80),
        ("paper2020", "alexnet", 360, 0.001, [], [270, 360], 270),
        ("paper2020", "resnet18", 180, 0.0005, [], [90, 120, 180], 90),
    ],
)
def test_paper_preset_training_defaults(
    tmp_path, preset, backbone, epochs, lr, milestones, checkpoints, headline
):
    training_config = resolve_settings({"preset": preset}).backbones[backbone]
    actual = [
        to_config(training_config)[key]
        for key in ("epochs", "lr", "milestones", "checkpoints", "headline")
    ]
    assert actual == [epochs, lr, milestones, checkpoints, headline]
    assert (
        Counter(key[:2] for key in list_pending_jobs({"preset": preset}, tmp_path))[
            "train", backbone
        ]
        == 40
    )


def test_rejects_study_larger_than_free_disk_space(tmp_path):
    _, plan = plan_study({"dataset": {"per_class": {"train": 10**10}}}, tmp_path)
    with pytest.raises(ParafoveaError, match="GB free"):
        check_disk_space(plan.jobs_to_run)


def test_manual_documents_every_key():
    settings_classes = [
        Settings,
        Dataset,
        PerClass,
        System,
        TrainingConfig,
        CheckpointConfig,
        Experiment,
        DecoderTraining,
    ]
    keys = {
        key
        for settings_class in (*settings_classes, *KINDS.values(), PluginTransform)
        for key in list_keys(settings_class)
    }
    manual = (PROJECT / "config/README.md").read_text()
    assert [key for key in keys if not re.search(rf"[`.{{ ]{key}[`.:,}}]", manual)] == []


def test_accepts_every_torchvision_classifier():
    names = models.list_models(models)
    for start in range(0, len(names), 32):
        assert (
            list(resolve_settings({"backbones": names[start : start + 32]}).backbones)
            == names[start : start + 32]
        )
