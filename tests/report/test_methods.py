import pytest
import torch
from support.helpers import PLUGIN_CONFIG, run_study

from parafovea import plugins
from parafovea.analysis.results import Predictions
from parafovea.data.manifest import Manifest
from parafovea.readers.comparisons import read_comparison
from parafovea.report.methods import generate_methods

PLUGINS = """from torch import nn

def dim(images, gain, colour):
    return gain * images

def net(classes, width):
    return nn.Sequential(nn.Conv2d(3, width, 64), nn.Flatten(), nn.Linear(width, classes))

def shift(batch, level, axis):
    return batch.images.roll(int(level), axis)
"""


def get_methods_text(study):
    return generate_methods(study, Manifest.read(study.paths.manifest_file))


def test_methods_state_every_setting_and_nothing_else(study_directory):
    (study_directory / "parts.py").write_text(PLUGINS)
    (study_directory / "table.txt").write_text("1")
    plugin_system = {"transform": "parts.py:dim", "input": "source", "params": {"colour": "red"}}
    network = {"model": "parts.py:net", "params": {"width": 7}, "epochs": 3, "lr": 0.003}
    config = PLUGIN_CONFIG | {
        "name": "worded",
        "seed": 41,
        "field_of_view": 31,
        "systems": {
            "blur": {"transform": "uniform_blur", "input": "source", "sigma": 1.25},
            "cortex": {"transform": "log_polar", "input": "source", "samples": 900, "a": 0.7},
            "mine": plugin_system
            | {"match": "blur", "metric": "mse", "fit": {"gain": [0, 1]}, "watch": "table.txt"},
            "photo": {"transform": "source", "augment": ["fixations", "crop"]},
        },
        "backbones": {"net": network | {"milestones": [2, 9], "gamma": 0.3, "batch_size": 4}},
        "experiments": {
            "shift": {
                "experiment": "parts.py:shift",
                "levels": [0, 8, 64],
                "params": {"axis": 2},
                "x_unit": "px",
                "stimuli_from": "photo",
            },
            "aperture": {"levels": [0, 5, 10, 15]},
        },
    }
    study = run_study(config, study_directory, "statistics")
    text = get_methods_text(study)
    assert read_comparison(study, "shift", "net").systems["blur"].x_unit == "px"
    for expected in (
        "8 for training, 2 for validation and 4 for testing",
        "rendered at 64 px. An image spanned 31°",
        "blur was the source image under a Gaussian blur of σ = 1.25 px",
        "ln(eccentricity + 0.7°), with 900 samples",
        "parts.py:dim (colour = 'red', gain = 0.",
        "matched in MSE to blur on the validation split (reading table.txt)",
        "photo was the source image, with no codec, and was trained with random crops",
        "The backbone net was parts.py:net (width = 7)",
        "1 run of 3 epochs with SGD (Nesterov momentum 0.9, weight decay 0.0005, batches of 4)",
        "learning rate of 0.003, multiplied by 0.3 after epoch 2;",
        "shift [parts.py:shift (axis = 2); levels 0, 8 and 64 px; stimuli from photo]",
        "aperture (circular = True) [4 even levels from 0 to 15 degrees of radius]",
        "with seed 41, in ",
    ):
        assert expected in text
    for unexpected in (
        "Reference",
        "texture",
        "nine fixations",
        "quality",
        "p values",
        str(study_directory),
    ):
        assert unexpected not in text


@pytest.mark.parametrize(
    "expected",
    [
        "Reference and texture came from Parafovea's built-in codec",
        "windows of scale 0.4, with noise seed 0",
        "matched in SSIM to foveation-texture",
        "window_conflict (scale = 0.4) [8 even levels from 0 to 7 regions]",
        "Run k had the same initial weights",
    ],
)
def test_methods_of_the_papers_systems(evaluated_study, expected):
    assert expected in get_methods_text(evaluated_study)


def test_methods_state_which_state_dict_was_evaluated(study_directory):
    (study_directory / "parts.py").write_text(PLUGINS)
    class_names = sorted(path.name for path in (study_directory / "scenes").iterdir())
    checkpoint = {}
    for class_index, key in enumerate(["state_dict", "state_dict_ema"]):
        state = plugins.load_callable(f"{study_directory}/parts.py:net")(2, width=1).state_dict()
        state["2.bias"][class_index] = 1e6  # it always predicts this class
        checkpoint[key] = state
    torch.save(checkpoint, study_directory / "trained.pth")
    backbone = {
        "model": "parts.py:net",
        "params": {"width": 1},
        "weights": {"same": ["trained.pth"]},
        "classes": class_names,
        "mean": [0, 0, 0],
        "std": [1, 1, 1],
    }
    backbones = {"main": backbone, "ema": backbone | {"state_dict_key": "state_dict_ema"}}
    study = run_study(
        PLUGIN_CONFIG | {"name": "ema", "backbones": backbones}, study_directory, "statistics"
    )
    for class_index, name in enumerate(backbones):
        predictions = Predictions.read(
            study.paths.get_predictions_file("generalization", name, "same")
        )
        assert (predictions.intact == class_index).all()
    text = get_methods_text(study)
    assert text.count("main state dict, and not any exponential moving average") == 1
    assert text.count("the entry state_dict_ema of each checkpoint") == 1
