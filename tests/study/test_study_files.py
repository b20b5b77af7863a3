"""Study files as people type and save them."""

import unicodedata

import pytest

from parafovea.analysis.hypothesis import Hypothesis
from parafovea.errors import ParafoveaError
from parafovea.study.config_files import read_study_file
from parafovea.study.settings import resolve_settings

DECOMPOSED = unicodedata.normalize("NFD", "café")
REFERENCE = {"transform": "reference"}


@pytest.mark.parametrize("name", ["दृष्टि", "ภาพที่", DECOMPOSED, "نیم\u200cفاصله"])
def test_accepts_combining_marks_in_names(name):
    settings = resolve_settings({"name": name, "systems": {name: REFERENCE}})
    assert settings.name == name
    assert list(settings.systems) == [name]


def test_rejects_leading_mark_and_equivalent_unicode_names():
    with pytest.raises(ParafoveaError, match="Start with a letter"):
        resolve_settings({"name": "\u0301a"})
    with pytest.raises(ParafoveaError, match="Unicode form"):
        resolve_settings({"systems": {"café": REFERENCE, DECOMPOSED: REFERENCE}})


@pytest.mark.parametrize(
    ("expect", "expected_systems"),
    [
        ("photo (raw) > 50", ["photo (raw)"]),
        ("blur < photo (raw)", ["blur", "photo (raw)"]),
        ("(blur - photo (raw)) > 2", ["blur", "photo (raw)"]),
        ("( photo (raw) - blur ) > (a - b)", ["photo (raw)", "blur", "a", "b"]),
    ],
)
def test_hypothesis_preserves_parentheses_in_system_names(expect, expected_systems):
    hypothesis = Hypothesis("generalization", "iid", expect)
    assert hypothesis.list_systems(["photo (raw)", "blur", "a", "b"]) == expected_systems


@pytest.mark.parametrize(
    ("template", "last_line", "message"),
    [
        ("[{}]", "? *a11\n: 1", "key must be a name"),
        ("[{}]", "name: *a11", "200,000 values"),
        ("{{<<: [{}]}}", "", "200,000 values|20 deep"),
    ],
    ids=["key", "value", "merge"],
)
def test_rejects_nested_aliases_before_expansion(tmp_path, template, last_line, message):
    lines = ["a0: &a0 {x: 1}"]
    for level in range(1, 12):
        lines.append(f"a{level}: &a{level} " + template.format(",".join([f"*a{level - 1}"] * 9)))
    path = tmp_path / "study.yaml"
    path.write_text("\n".join([*lines, last_line]))
    with pytest.raises(ParafoveaError, match=message):
        read_study_file(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset:\n\tpath: x", "line 2.*tabs"),
        ("preset:\xa0laptop\nname: a", "no-break space"),
        ("```yaml\nruns: 2\n```", "Delete the lines"),
        ("name:", "name: an empty value is not text"),
    ],
)
def test_syntax_error_names_cause(tmp_path, text, message):
    path = tmp_path / "study.yaml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(ParafoveaError, match=message):
        resolve_settings(read_study_file(path))


def test_merge_keys_nest_and_can_be_overridden(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("a: {b: &b {<<: {x: p, y: p}, y: q}}\nc: {<<: *b, x: r}")
    assert read_study_file(path) == {"a": {"b": {"x": "p", "y": "q"}}, "c": {"x": "r", "y": "q"}}
