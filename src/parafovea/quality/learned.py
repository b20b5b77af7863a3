"""LPIPS (Zhang et al. 2018) and DISTS (Ding et al. 2020), on one copy of VGG16."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from parafovea.compute import winograd
from parafovea.compute.runtime import to_channels_last
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD

STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # in torchvision's `features`
DISTS_CHANNELS = (3, 64, 128, 256, 512, 512)
DISTS_STABILISER = 1e-6
WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")  # its README.md gives their origin


class Features(NamedTuple):
    lpips: list[Tensor]
    dists: list[Tensor]


def _max_pool(maps: Tensor) -> Tensor:
    return F.max_pool2d(maps, 2)


def _l2_pool(maps: Tensor) -> Tensor:
    hann = maps.new_tensor([0.25, 0.5, 0.25])
    kernel = torch.outer(hann, hann).repeat(maps.shape[1], 1, 1, 1)
    return (
        F.conv2d(maps.square(), kernel, stride=2, padding=1, groups=len(kernel)).add_(1e-12).sqrt_()
    )


def _normalize_channels(maps: Tensor) -> Tensor:
    return maps / (maps.square().sum(1, keepdim=True).sqrt() + 1e-10)


class LearnedMetrics:
    def __init__(self, vgg16: Path, device: torch.device) -> None:
        self.vgg = {
            key: to_channels_last(value.to(device)) if value.ndim == 4 else value.to(device)
            for key, value in load_file(vgg16).items()
        }
        self.mean = torch.tensor(IMAGENET_MEAN, device=device).view(3, 1, 1)
        self.std = torch.tensor(IMAGENET_STD, device=device).view(3, 1, 1)

        lpips = load_file(WEIGHTS_DIRECTORY / "lpips.safetensors", device=str(device))
        self.lpips_weights = [lpips[f"lin{k}.model.1.weight"].flatten() for k in range(len(STAGES))]
        dists = load_file(WEIGHTS_DIRECTORY / "dists.safetensors", device=str(device))
        weights = torch.stack([dists["alpha"].flatten(), dists["beta"].flatten()])
        self.dists_weights = (weights / weights.sum()).split(DISTS_CHANNELS, dim=1)

    def _run_stage(self, maps: Tensor, layers: tuple[int, ...]) -> Tensor:
        for layer in layers:
            weight, bias = (self.vgg[f"features.{layer}.{part}"] for part in ("weight", "bias"))
            maps = winograd.conv2d(maps, weight, bias, padding=1).relu_()
        return maps

    def _run_later_stages(
        self, first_stage: Tensor, pool: Callable[[Tensor], Tensor]
    ) -> list[Tensor]:
        stages = [first_stage]
        for layers in STAGES[1:]:
            stages.append(self._run_stage(pool(stages[-1]), layers))
        return stages

    def extract_features(
        self, images: Tensor, metrics: Collection[str] = Features._fields
    ) -> Features:
        """The two metrics pool differently, so they share only the first stage."""
        first_stage = self._run_stage(to_channels_last((images - self.mean) / self.std), STAGES[0])
        return Features(
            lpips=[
                _normalize_channels(maps) for maps in self._run_later_stages(first_stage, _max_pool)
            ]
            if "lpips" in metrics
            else [],
            dists=[images, *self._run_later_stages(first_stage, _l2_pool)]
            if "dists" in metrics
            else [],
        )

    def lpips(self, reference: Features, distorted: Features) -> Tensor:
        layers = zip(reference.lpips, distorted.lpips, self.lpips_weights, strict=True)
        return torch.stack(
            [(x - y).square_().mean((2, 3)) @ weights for x, y, weights in layers]
        ).sum(0)

    def dists(self, reference: Features, distorted: Features) -> Tensor:
        """One minus each similarity, written as a distance so that small scores stay exact."""
        distances = []
        for x, y, weights in zip(reference.dists, distorted.dists, self.dists_weights, strict=True):
            mean_x, mean_y = x.mean((2, 3)), y.mean((2, 3))
            x, y = x - mean_x[..., None, None], y - mean_y[..., None, None]
            texture = (mean_x - mean_y) ** 2 / (mean_x**2 + mean_y**2 + DISTS_STABILISER)
            change, var_x, var_y = (maps.square_().mean((2, 3)) for maps in (x - y, x, y))
            structure = change / (var_x + var_y + DISTS_STABILISER)
            distances.append(texture @ weights[0] + structure @ weights[1])
        return torch.stack(distances).sum(0)
