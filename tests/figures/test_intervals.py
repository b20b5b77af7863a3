"""Error bars and bands are the intervals that verdicts use."""

import numpy as np
import pytest
from scipy import stats

from parafovea.analysis.results import Predictions
from parafovea.figures.drawing import draw_figure
from parafovea.jobs.figure_specs import list_figures


@pytest.fixture(autouse=True)
def _count_every_network_as_learned(monkeypatch):
    """Whether the tiny study's networks beat chance must not decide what is tested."""
    monkeypatch.setattr(
        Predictions, "find_chance_level_runs", lambda self, _: np.zeros(len(self.intact), bool)
    )


def draw_named_figure(study, name):
    return draw_figure(study, next(spec for spec in list_figures(study) if spec.name == name))


def compute_expected_interval(study, experiment, system, level):
    """Apply the formula of docs/statistics.md to the (run, rank) table of accuracies."""
    results = Predictions.read(study.paths.get_predictions_file(experiment, "small", system))
    correct = results.predictions[:, -1, level] == results.labels
    table = 100 * correct.reshape(len(correct), len(results.classes), -1).mean(1)
    run_count, rank_count = table.shape
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    interaction = (residuals**2).sum() / ((run_count - 1) * (rank_count - 1) * table.size)
    run_variance = round(table.mean(1).var(ddof=1) / run_count, 12) or interaction
    image_variance = max(table.mean(0).var(ddof=1) / rank_count - interaction, 0)
    half_width = np.sqrt(
        stats.t.ppf(0.975, run_count - 1) ** 2 * run_variance
        + stats.t.ppf(0.975, rank_count - 1) ** 2 * image_variance
    )
    return pytest.approx([table.mean() - half_width, table.mean() + half_width])


def test_a_band_covers_runs_and_test_images(evaluated_study):
    drawing = draw_named_figure(evaluated_study, "small/scotoma")
    bands = drawing.figure.axes[0].collections
    for system, band in zip(evaluated_study.settings.systems, bands, strict=True):
        x, y = band.get_paths()[0].vertices.T
        for level in (0, 4, 16):
            bounds = y[x == 100 * level / 16]
            expected = compute_expected_interval(evaluated_study, "scotoma", system, level)
            assert [bounds.min(), bounds.max()] == expected
    assert "Bands are 95% confidence intervals over runs and test images" in drawing.caption
    assert "their overlap is no test" in drawing.caption


def test_generalization_has_the_same_intervals_and_explains_its_markers(evaluated_study):
    figure = draw_named_figure(evaluated_study, "small/generalization").figure
    systems = list(evaluated_study.settings.systems)
    for index, (marker, _, (bar,)) in enumerate(figure.axes[0].containers):
        row, level = divmod(index, len(systems))
        expected = compute_expected_interval(evaluated_study, "generalization", systems[row], level)
        assert bar.get_segments()[0][:, 1].tolist() == expected
        assert (marker.get_markerfacecolor() == "white") == (row != level)
    assert index == len(systems) ** 2 - 1
    system_legend, key_legend = figure.legends
    assert system_legend.get_title().get_text() == "Trained on"
    assert [text.get_text() for text in key_legend.texts] == [
        "own test images",
        "others' test images",
        "chance",
        "95% CI (not a paired test)",
    ]


def test_networks_without_a_verdict_have_no_band(evaluated_study, monkeypatch):
    monkeypatch.setattr(Predictions, "find_chance_level_runs", lambda *_: np.array([True, False]))
    drawing = draw_named_figure(evaluated_study, "small/scotoma")
    assert not drawing.figure.axes[0].collections
    assert "95%" not in drawing.caption
    assert "or if a network did not learn" in drawing.caption
