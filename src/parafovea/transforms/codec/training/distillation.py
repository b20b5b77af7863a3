"""Train the `distilled` codec to render what `builtin` renders from the same image and noise."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from parafovea.compute.runtime import Runtime
from parafovea.transforms.codec.codecs import BuiltinCodec, load_codec, upsample_images
from parafovea.transforms.codec.distilled import DistilledNetworks
from parafovea.transforms.codec.encoder import Encoder
from parafovea.transforms.codec.training.distillation_loss import (
    DistillationWeights,
    Renderings,
    compute_imitation_terms,
    compute_matching_terms,
)
from parafovea.transforms.codec.training.loop import (
    DecoderTrainingConfig,
    Objective,
    fit_model,
    initialise_convolutions,
)
from parafovea.transforms.codec.training.loss import (
    LossWeights,
    WindowStatistics,
    compute_loss_terms,
)
from parafovea.transforms.codec.training.samples import PATCH_SIZE, PatchBatches, sample_poolings
from parafovea.transforms.colour import compute_colour_correction
from parafovea.transforms.pooling import HardPooling

# The teacher's Reference replaces the photograph as the target for pixels.
TUNING_WEIGHTS = LossWeights(pixels=0.0, ssim=0.0, locking=4.0)


@dataclass(frozen=True)
class DistillationConfig(DecoderTrainingConfig):
    batch_size: int = 16
    lr: float = 3e-3
    weights: LossWeights = TUNING_WEIGHTS
    distillation_weights: DistillationWeights = field(default_factory=DistillationWeights)
    imitation_share: float = 0.4  # of the steps, which use only the cheap imitation terms


class DensePooling(HardPooling):
    """HardPooling by matrix products, whose fixed shapes a CUDA graph can replay."""

    def __init__(self, cells: Tensor, strengths: Tensor, owner: Tensor) -> None:
        self.counts = cells.sum(1, keepdim=True)
        self.strengths = strengths
        self.averaging = cells.double() / self.counts.clamp(min=1)
        self.ownership = (owner[:, None] == torch.arange(len(cells), device=owner.device)).float()

    def compute_means(self, values: Tensor) -> Tensor:
        return self.averaging.to(values.dtype) @ values

    def broadcast_to_cells(self, values: Tensor) -> Tensor:
        return self.ownership @ values

    def perturb_features(
        self, features: Tensor, noise: Tensor, out: Tensor | None = None
    ) -> Tensor:
        return self._perturb_chunk(features, noise)


class Student(nn.Module):
    """Its noise is a learned projection of the teacher's, so both draw the same pattern."""

    def __init__(self, teacher_bank: Tensor) -> None:
        super().__init__()
        self.networks = DistilledNetworks()
        bank = teacher_bank.float()[..., None, None]
        self.teacher_bank = bank
        self.noise_mean = bank.mean(0)
        self.noise_sd = bank.std(0) + 0.1 * bank.std(0).mean()
        self.projection = nn.Conv2d(bank.shape[1], self.networks.bank.shape[1], 1)
        initialise_convolutions(self)

    def project_noise(self, teacher_noise: Tensor) -> Tensor:
        return cast(Tensor, self.projection((teacher_noise - self.noise_mean) / self.noise_sd))

    def export_state(self) -> dict[str, Tensor]:
        bank = self.project_noise(self.teacher_bank).flatten(1)
        return self.networks.state_dict() | {"bank": bank}


def repeat_first_half(batch: Tensor) -> Tensor:
    """The images that become textures. Each does so twice, with different noise."""
    return batch[: max(1, len(batch) // 2)].repeat(2, 1, 1, 1)


def correct_colours(photos: Tensor, decoded: Tensor) -> Renderings:
    """`decoded` holds the References and then the textures, which are corrected as in rendering."""
    reference, texture = decoded[: len(photos)], decoded[len(photos) :]
    correction = compute_colour_correction(photos, reference)
    return Renderings(reference + correction, texture + repeat_first_half(correction))


def distil_codec(
    photos: list[Image.Image], output: Path, config: DistillationConfig, runtime: Runtime
) -> None:
    teacher = cast(BuiltinCodec, load_codec("builtin").move_to_runtime(runtime))
    vgg = cast(Encoder, teacher.encoder)
    torch.manual_seed(config.seed)
    student = runtime.move_module(Student(teacher.get_bank(runtime.device)))
    poolings = sample_poolings(config.seed, runtime.device)
    weights = config.distillation_weights

    def prepare_inputs(batch: Tensor, generator: np.random.Generator) -> tuple[Tensor, ...]:
        draws = generator.spawn(2 * max(1, len(batch) // 2))
        noise = teacher.sample_noise_features(batch, (PATCH_SIZE, PATCH_SIZE), draws)
        pooling, cells = poolings[generator.integers(len(poolings))]
        return batch, noise, cells, pooling.strengths, pooling.owner

    def compute_terms(
        is_tuning: bool, batch: Tensor, noise: Tensor, *layout: Tensor
    ) -> dict[str, Tensor]:
        pooling = DensePooling(*layout)
        vgg_features = vgg(upsample_images(batch)).float()
        vgg_perturbed = pooling.perturb_features(repeat_first_half(vgg_features), noise)
        targets = teacher.decoder(torch.cat([vgg_features, vgg_perturbed])).clamp(0, 1)
        expected = Renderings(*(each.clamp(0, 1) for each in correct_colours(batch, targets)))

        with runtime.autocast():
            features = student.networks.encoder(batch).float()
            student_noise = student.project_noise(noise)
        perturbed = pooling.perturb_features(repeat_first_half(features), student_noise)
        with runtime.autocast():
            decoded = student.networks.decoder(torch.cat([features, perturbed]))
        actual = correct_colours(batch, decoded)

        terms = compute_imitation_terms(weights, actual, expected)
        # Rendering clips before it corrects, so the uncorrected image must be in range too.
        terms["uncorrected"] = weights.uncorrected * F.l1_loss(decoded[: len(batch)], batch)
        if is_tuning:
            terms |= compute_loss_terms(
                vgg, config.weights, torch.cat(actual), batch, vgg_features, vgg_perturbed, *layout
            )
            windows = WindowStatistics(*layout[:2])
            terms |= compute_matching_terms(weights, windows, batch, actual, expected)
        return terms

    objectives: dict[int, Objective] = {
        0: partial(compute_terms, False),
        int(config.imitation_share * config.steps): partial(compute_terms, True),
    }
    batches = PatchBatches(photos, config.batch_size, config.seed)
    fit_model(
        student, batches, prepare_inputs, objectives, output, config, runtime, Student.export_state
    )
