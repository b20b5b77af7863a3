"""The manual's results against their committed tables, and the study files behind them."""

import re

import page
import pytest

from parafovea.project import PROJECT, read_yaml
from parafovea.study.settings import resolve_settings

STUDY_FILES = sorted((PROJECT / "examples/findings").glob("*.yaml"))


def load_settings(study):
    return resolve_settings(read_yaml(PROJECT / f"examples/findings/{study}.yaml"))


@pytest.mark.parametrize("path", page.PAGES, ids=lambda path: path.stem)
def test_every_generated_table_follows_from_the_committed_ones(path):
    text = path.read_text(encoding="utf-8")
    corrupted, count = re.subn(r"(-->\n\n\|.*\n\|.*\n).*\n", r"\1", text)
    assert count and page.rewrite_tables(text) == text == page.rewrite_tables(corrupted)


@pytest.mark.parametrize("study", [page.RIVALS, page.SECOND_RIVALS])
def test_the_published_hypotheses_are_the_study_files_and_came_first(study):
    settings = load_settings(study)
    table = page.read_table(study, "hypotheses")
    assert table[["hypothesis", "backbone", "expect", "margin"]].values.tolist() == [
        [name, backbone, hypothesis.expect, hypothesis.margin]
        for name, hypothesis in settings.hypotheses.items()
        for backbone in settings.backbones
    ]
    assert not table.after_results.any()
    assert page.read_table(study, "measures").run.nunique() == settings.runs


@pytest.mark.parametrize(("study", "backbone"), page.STUDIES.values())
def test_every_claim_has_a_verdict_from_the_schedule_in_the_study_file(study, backbone):
    settings = load_settings(study)
    claims = page.read_table(study, "claims", backbone)
    assert claims.claim.nunique() == len(claims) == {2020: 40, 2021: 23}[settings.paper]
    assert claims.verdict.isin(page.VERDICTS).all()
    assert claims.boot_low.notna().all()
    assert set(claims.epoch) == {settings.backbones[backbone].epochs}


@pytest.mark.parametrize("file", STUDY_FILES, ids=lambda file: file.stem)
def test_a_study_file_is_valid(file):
    assert load_settings(file.stem).name == file.stem
