"""Shortcuts for fitting a transform's strength."""

import torch
from support.helpers import CPU

from parafovea.compute.runtime import Runtime
from parafovea.matching.fit import MatchingSample, fit_transform
from parafovea.transforms.kinds import read_transform
from parafovea.transforms.pixels import quantise_images
from parafovea.transforms.rendering import RenderContext


def build_context(images):
    return RenderContext(tuple(images.shape[-2:]), Runtime(CPU, torch.float32))


def build_transform_config(transform, **settings):
    return read_transform({"transform": transform, **settings}).resolve_defaults(0, None)


def fit_to_targets(images, targets, transform="uniform_blur", fixation=(0.5, 0.5), **settings):
    config = build_transform_config(transform, match="target", **settings)
    sample = MatchingSample.from_tensors(images, quantise_images(targets))
    return fit_transform(config, build_context(images), sample, fixation)
