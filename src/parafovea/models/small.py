"""Parafovea's own compact network."""

import itertools

from torch import nn

from parafovea.models.settings import BackboneConfig

SMALL_CHANNELS = (3, 24, 48, 64, 96, 128)


def build_small_network(num_classes: int, image_size: int, dropout: float = 0.3) -> nn.Module:
    """Build a compact network that has no global pooling, and so retains spatial position."""
    layers: list[nn.Module] = []
    side = image_size
    for in_channels, out_channels in itertools.pairwise(SMALL_CHANNELS):
        conv = nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
        side = (side + 1) // 2
    head = nn.Linear(SMALL_CHANNELS[-1] * side**2, num_classes)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), head)


def build_model(config: BackboneConfig, class_count: int, image_size: int) -> nn.Module:
    return build_small_network(class_count, image_size, **config.params)
