"""The optimisers and their learning-rate schedules."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from parafovea.training.settings import ADAM_BETA2, TrainingConfig

WARM_UP_FRACTION = 0.3
ADAM_EPSILON = 1e-8


def compute_learning_rate(config: TrainingConfig, step: int, steps_per_epoch: int) -> float:
    """Return the learning rate at `step`, which counts from 0 across all epochs."""
    peak_rate: float = config.lr
    if config.schedule == "steps":
        decay_count = sum(step // steps_per_epoch >= epoch for epoch in config.milestones)
        return float(peak_rate * config.gamma**decay_count)
    # One cycle, with the defaults of torch's OneCycleLR.
    last_step = config.epochs * steps_per_epoch - 1
    peak_step = max(WARM_UP_FRACTION * (last_step + 1) - 1, 1e-9)
    if step <= peak_step:
        min_rate = peak_rate / 25
        phase = 1 - step / peak_step
    else:
        min_rate = peak_rate / 25e4
        phase = (step - peak_step) / (last_step - peak_step)
    return min_rate + (peak_rate - min_rate) * (1 + math.cos(math.pi * phase)) / 2


class Optimiser:
    """Calls torch's fused kernels without torch.optim.Optimizer, whose imports take seconds."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        self.config = config
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        # A tensor, so that a CUDA graph reads its current value.
        self.learning_rate = torch.zeros((), device=self.parameters[0].device)
        self._states = [self._create_state(parameter) for parameter in self.parameters]
        self.state_tensors = [tensor for state in self._states for tensor in state]

    def _create_state(self, parameter: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _update_parameters(self, rate: Any, parameters: list[Tensor], *columns: list[Any]) -> None:
        """`columns` holds the gradients, then one list per tensor of `_create_state`."""
        raise NotImplementedError

    def _group_parameters(self) -> list[list[int]]:
        """Return the indices of the parameters that are updated together."""
        return [list(range(len(self.parameters)))]

    @torch.no_grad()
    def step(self) -> None:
        """Update the parameters that have a gradient, and clear all gradients."""
        rate = self.learning_rate if self.learning_rate.is_cuda else float(self.learning_rate)
        for indices in self._group_parameters():
            rows = [
                (self.parameters[index], self.parameters[index].grad, *self._states[index])
                for index in indices
                if self.parameters[index].grad is not None
            ]
            if rows:
                self._update_parameters(rate, *(list(column) for column in zip(*rows, strict=True)))
        for parameter in self.parameters:
            parameter.grad = None


class FusedSGD(Optimiser):
    def _create_state(self, parameter: Tensor) -> tuple[Tensor, ...]:
        return (torch.zeros_like(parameter),)

    def _update_parameters(self, rate: Any, parameters: list[Tensor], *columns: list[Any]) -> None:
        gradients, momenta = columns
        sgd(
            parameters,
            gradients,
            momenta if self.config.momentum else [None] * len(momenta),
            fused=True,
            lr=rate,
            dampening=0,
            maximize=False,
            weight_decay=self.config.weight_decay,
            momentum=self.config.momentum,
            nesterov=self.config.nesterov,
        )


class FusedAdamW(Optimiser):
    """Applies no weight decay to biases or normalisation gains."""

    def _create_state(self, parameter: Tensor) -> tuple[Tensor, ...]:
        step_counts = torch.zeros((), device=parameter.device)
        return torch.zeros_like(parameter), torch.zeros_like(parameter), step_counts

    def _group_parameters(self) -> list[list[int]]:
        decayed = [index for index, p in enumerate(self.parameters) if p.ndim > 1]
        undecayed = [index for index, p in enumerate(self.parameters) if p.ndim <= 1]
        return [decayed, undecayed]

    def _update_parameters(self, rate: Any, parameters: list[Tensor], *columns: list[Any]) -> None:
        gradients, first_moments, second_moments, step_counts = columns
        adamw(
            parameters,
            gradients,
            first_moments,
            second_moments,
            [],
            step_counts,
            fused=True,
            capturable=parameters[0].is_cuda,
            amsgrad=False,
            beta1=self.config.momentum,
            beta2=ADAM_BETA2,
            lr=rate,
            weight_decay=self.config.weight_decay if parameters[0].ndim > 1 else 0.0,
            eps=ADAM_EPSILON,
            maximize=False,
        )


OPTIMISERS = {"sgd": FusedSGD, "adamw": FusedAdamW}
