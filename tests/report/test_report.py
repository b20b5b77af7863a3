"""The report: its sentences, and the page as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from PIL import Image

from parafovea.jobs.figure_specs import list_figures
from parafovea.readers.tables import read_rows
from parafovea.report import underperforming_runs
from parafovea.report.formatting import describe_pairwise_test, format_interval, format_p_value

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
INSPECTION_SCRIPT = """<script>onload = () => {
  const all = selector => [...document.querySelectorAll(selector)];
  const state = {collapsed_text: document.body.innerText};
  all("details").forEach(element => element.open = true);
  Object.assign(state, {
    expanded_text: document.body.innerText,
    headings: all("h2").map(element => element.innerText),
    images: all("img").map(element => element.naturalWidth),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    broken_links: all("a").filter(link => !document.getElementById(link.hash.slice(1))).length,
    requests: performance.getEntriesByType("resource").length,
  });
  document.body.textContent = JSON.stringify(state);
}</script>"""


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="Chromium is not installed")
@pytest.mark.parametrize("width", [1280, 500])
def test_page_shows_verdicts_first_and_fits_the_viewport(reported_study, tmp_path, width):
    assert BROWSER, "Chromium is not on PATH, and it is required when CI is set"
    page = tmp_path / "report.html"
    page.write_text(reported_study.paths.report_file.read_text() + INSPECTION_SCRIPT)
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    options += "disable-component-update disable-sync dump-dom"
    if os.geteuid() == 0:
        options += " no-sandbox"
    command = [BROWSER, *(f"--{option}" for option in options.split())]
    command += [f"--user-data-dir={tmp_path}/user", f"--window-size={width},900", page.as_uri()]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    state = json.loads(html.unescape(re.search(r"<body>(\{.*\})", dump, re.S)[1]))
    assert state["headings"][:3] == ["Hypotheses", "Systems", "The 2021 paper's claims"]
    assert len(state["images"]) == len(list(list_figures(reported_study))) and all(state["images"])
    assert state["overflow"] == state["broken_links"] == state["requests"] == 0
    assert "<b>learns" in state["collapsed_text"] and "added late" in state["collapsed_text"]
    assert "Δ =" in state["expanded_text"] and "Δ =" not in state["collapsed_text"]
    assert "not tested" not in state["expanded_text"] and not re.search(
        r"\b(nan|None)\b", state["expanded_text"]
    )


def test_a_sentence_its_interval_and_its_p_agree(reported_study):
    tested = [row for row in read_rows(reported_study, "tests") if row["boot_p"] > 0]
    assert len(tested) > 10
    for row in tested:
        assert ("did not clearly differ" in describe_pairwise_test(row)) == (row["boot_p"] >= 0.05)
    assert format_p_value(0.0497) == "< .05"
    assert format_interval(0.001, 2, "points") == "[0.001,\N{NO-BREAK SPACE}2.000]"


def test_figures_have_300_dpi(reported_study):
    with Image.open(reported_study.paths.get_figure_file("hypotheses", "png")) as image:
        assert round(image.info["dpi"][0]) == 300


def test_reports_underperforming_run(evaluated_study, monkeypatch):
    rows = [
        {"backbone": "small", "system": "reference", "run": run, "val_accuracy": last * epoch / 6}
        for run, last in enumerate((79, 84, 42, 81, 82))
        for epoch in range(7)
    ]
    monkeypatch.setattr(underperforming_runs, "read_rows", lambda *_: rows)
    assert list(underperforming_runs.describe_underperforming_runs(evaluated_study)) == [
        "small, reference, run 2: 42.0% on validation, against the other runs' median of 81.5%."
    ]


def test_a_verdict_is_repeated_under_the_figure_of_its_experiment(reported_study):
    page = reported_study.paths.report_file.read_text(encoding="utf-8")
    after_figure = page.partition("figures/small/scotoma.pdf")[2].partition("<details>")[0]
    assert after_figure.count("The hypothesis") == 1
    assert "as-robust</a> (retention: foveation-texture = reference) is" in after_figure
