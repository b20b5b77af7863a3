"""The JSON Schema of a study file."""

import json
import re
import runpy
from pathlib import Path
from urllib.request import url2pathname

import pytest
import yaml
from jsonschema import Draft7Validator

from parafovea.cli.main import init_command
from parafovea.project import PROJECT
from parafovea.schema import list_keys
from parafovea.study.config_files import read_study_file
from parafovea.study.settings import Settings, resolve_settings

SCHEMA_PATH = PROJECT / "workflow/schemas/study.schema.json"
VALIDATOR = Draft7Validator(json.loads(SCHEMA_PATH.read_bytes()))


class EditorLoader(yaml.SafeLoader):
    """Editors use YAML 1.2, in which 1e-3 is a number."""


EditorLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e-?\d+$"), None)


def list_errors(text):
    return [error.message for error in VALIDATOR.iter_errors(yaml.load(text, EditorLoader))]


def test_schema_is_current():
    generator = runpy.run_path(str(PROJECT / "workflow/scripts/write_schema.py"))
    assert SCHEMA_PATH.read_text("utf-8") == generator["format_schema"](), "run `make schema`"
    Draft7Validator.check_schema(VALIDATOR.schema)


def test_accepts_presets_and_examples():
    paths = [*PROJECT.glob("config/**/*.yaml"), *PROJECT.glob("examples/**/*.yaml")]
    paths.remove(PROJECT / "config/backbones.yaml")
    assert len(paths) >= 7
    for path in paths:
        assert list_errors(path.read_text("utf-8")) == [], path


def test_accepts_commented_keys_of_template():
    template = (PROJECT / "config/config.yaml").read_text("utf-8")
    assert list_errors(re.sub(r"^#(?=\w|  )", "", template, flags=re.M)) == []


def test_accepts_study_files_in_manual():
    pages = [PROJECT / "README.md", PROJECT / "config/README.md", *PROJECT.glob("docs/*.md")]
    manual = "".join(page.read_text("utf-8") for page in pages)
    blocks = re.findall(r"```yaml\n(.*?)```", manual, re.S)
    study_files = [block for block in blocks if set(yaml.safe_load(block)) & {*list_keys(Settings)}]
    assert len(study_files) >= 10
    for text in study_files:
        assert list_errors(text) == [], text


@pytest.mark.parametrize("preset", ["demo", "paper2020", "paper2021"])
def test_accepts_saved_settings(preset):
    VALIDATOR.validate(resolve_settings({"preset": preset}).to_stored_config())


@pytest.mark.parametrize(
    "text",
    [
        "run: 3",
        "runs: 0",
        "runs: true",
        "dataset: {per_class: {trian: 3}}",
        "systems: {a: {transform: textur}}",
        "systems: {a: {transform: texture, scale: [0.3, 7]}}",
        "backbones: [small, {alexnet: {lr: 0}}]",
        "experiments: [scotma]",
        "hypotheses: {a: {experiment: scotoma}}",
    ],
)
def test_rejects_invalid_study_file(text):
    assert list_errors(text)


def test_init_writes_schema_location(tmp_path):
    path = tmp_path / "study.yaml"
    init_command(path)
    url = re.match(r"# yaml-language-server: \$schema=file://(\S+)\n", path.read_text("utf-8"))[1]
    assert Path(url2pathname(url)) == SCHEMA_PATH
    assert read_study_file(path) == {"preset": "demo"}
