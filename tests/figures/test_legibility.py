"""Figures for few and for many systems and classes: no text is cut off, split or overlaid."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from support.helpers import TINY_CONFIG, run_study, write_image_directory

from parafovea.figures import training
from parafovea.figures.drawing import draw_figure
from parafovea.figures.style import assign_system_styles, wrap_text
from parafovea.jobs.figure_specs import list_figures

IDENTITY = {"transform": "mine.py:same", "input": "source"}
TWO_SYSTEMS = {"same": IDENTITY, "cropped": IDENTITY | {"augment": ["crop"]}}
EIGHT_SYSTEMS = {
    "reference": {"transform": "reference"},
    "texture": {"transform": "texture"},
    "texture with a much smaller scale": {"transform": "texture", "scale": 0.25},
    "blur": {"transform": "uniform_blur", "match": "texture with a much smaller scale"},
    "foveated-blur": {"transform": "foveated_blur", "match": "texture with a much smaller scale"},
    "reference-crop": {"transform": "reference", "augment": ["crop"]},
    "texture-crop": {"transform": "texture", "augment": ["crop"]},
    "other-noise": {"transform": "texture", "noise_seed": 1},
}


def collect_text_boxes(figure, monkeypatch):
    boxes = []
    original_draw = Text.draw

    def record_text_box(text, renderer):
        original_draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            boxes.append((text.get_text(), text.get_window_extent(renderer).padded(-0.5)))

    canvas = FigureCanvasAgg(figure)
    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record_text_box)
        canvas.draw()
    return boxes


def resize_figures(study, width):
    figures = replace(study.settings.figures, width=width)
    return replace(study, settings=replace(study.settings, figures=figures))


def list_layout_errors(study, monkeypatch):
    names = [*study.settings.systems, *study.classes, *study.settings.hypotheses]
    words = set(re.findall("[a-z]+", " ".join(names)))
    errors = []
    for spec in list_figures(study):
        figure = draw_figure(study, spec).figure
        texts = collect_text_boxes(figure, monkeypatch)
        assert len(texts) > 3
        for text, box in texts:
            if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)):
                errors.append((spec.name, "cut off", text))
            if words & set(map("".join, re.findall("([a-z]+)\n(?=([a-z]+))", text))):
                errors.append((spec.name, "split word", text))
        for (first, first_box), (second, second_box) in itertools.combinations(texts, 2):
            if first_box.overlaps(second_box):
                errors.append((spec.name, "overlap", first, second))
        if any(
            legend.get_window_extent().y1 >= figure.bbox.height / 4 for legend in figure.legends
        ):
            errors.append((spec.name, "the legend takes a quarter of the height"))
    return errors


@pytest.mark.parametrize(
    ("systems", "classes"),
    [(TWO_SYSTEMS, 100), (EIGHT_SYSTEMS, 2)],
    ids=["100 classes", "8 systems"],
)
def test_every_figure_is_legible(tmp_path, monkeypatch, systems, classes):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def same(images):\n    return images\n")
    root = write_image_directory(
        tmp_path / "scenes",
        {f"a_long_scene_name_{k}": 4 if classes > 2 else 16 for k in range(classes)},
    )
    dataset = {
        "source": "folder",
        "path": str(root),
        "per_class": {"train": 1, "val": 1 if classes > 2 else 12, "test": 2},
    }
    config = TINY_CONFIG | {
        "dataset": dataset,
        "systems": systems,
        "backbones": {"small": {"epochs": 2, "checkpoints": [1]}},
        "quality_images": 2 if systems is EIGHT_SYSTEMS else 0,
    }
    config |= {
        "experiments": {
            "generalization": {},
            "high_pass": {} if systems is EIGHT_SYSTEMS else {"levels": [3, 1]},
            "window_conflict": {"checkpoints": "all" if systems is EIGHT_SYSTEMS else "headline"},
        }
    }
    study = run_study(config, tmp_path, "table")
    assert len(
        {
            tuple(map(str, list(style.values())[1:]))
            for style in assign_system_styles(study).values()
        }
    ) == len(systems)
    assert list_layout_errors(study, monkeypatch) == []


def test_every_figure_is_legible_in_a_journal_column(reported_study, monkeypatch):
    assert list_layout_errors(resize_figures(reported_study, 3.3), monkeypatch) == []


@pytest.mark.parametrize(
    ("text", "width", "expected"),
    [
        ("foveation-texture", 8, "foveation-\ntexture"),
        ("inside_city", 7, "inside_\ncity"),
        ("blur-0.25", 6, "blur-\n0.25"),
        ("Tested on reference", 8, "Tested\non\nreference"),
        ("incomprehensibilities", 8, "incomp…ies"),
        ("one two three four five", 6, "one\ntwo\nthr…ve"),
        ("中心窝纹理", 3, "中心窝\n纹理"),
        ("", 8, ""),
    ],
)
def test_text_wraps_only_between_words(text, width, expected):
    assert wrap_text(text, width) == expected


@pytest.mark.parametrize("drawing", [training.draw_learning, training.draw_learning_runs])
def test_an_early_spike_of_the_loss_does_not_flatten_its_curves(
    evaluated_study, monkeypatch, drawing
):
    def read_spiking_histories(study, backbone, system):
        end = 5.0 if system == "uniform-blur" else 0.5
        return np.tile([1.0, 3000.0, 0.8, end], (3, 2, 1))

    monkeypatch.setattr(training, "read_histories", read_spiking_histories)
    assert drawing(evaluated_study, "small").figure.axes[0].get_ylim() == (0, 10)
