"""Build test sets and experiments from arrays, without a study."""

import numpy as np
import torch
from support.helpers import create_image_set

from parafovea import plugins
from parafovea.experiments.evaluator import StimulusGenerator
from parafovea.experiments.interface import TestSet
from parafovea.study.settings import resolve_settings
from parafovea.transforms.pixels import to_float_images

MEAN = np.array([0.4, 0.5, 0.6])


def build_test_set(path, pixels, labels):
    def rerender(positions, alter):  # from sources of twice the size, by a transform that inverts
        sources = to_float_images(pixels[positions].repeat(2, 1).repeat(2, 2))
        return 1 - alter(sources)[..., ::2, ::2]

    return TestSet(
        create_image_set(path, pixels),
        labels,
        lambda: torch.tensor(MEAN).float().view(3, 1, 1),
        rerender,
    )


def build_experiment(name, test_set):
    config = resolve_settings({"experiments": [name]}).experiments[name]
    function = plugins.load_callable(config.kind.function)
    if not config.kind.conditions:
        return StimulusGenerator(name, function, config.levels, test_set)
    return StimulusGenerator(
        name,
        lambda batch, arguments: function(batch, *arguments),
        config.list_stimulus_arguments(config.levels),
        test_set,
    )
