"""The training loop of both codecs. It resumes from a state file beside its output."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

from parafovea.compute.cuda_graph import GraphedFunction
from parafovea.compute.runtime import Runtime
from parafovea.io.files import hash_json, to_canonical_json
from parafovea.io.resume import ResumeFile
from parafovea.io.weights import write_weights
from parafovea.transforms.codec.codecs import BuiltinCodec, upsample_images
from parafovea.transforms.codec.decoders import LightDecoder
from parafovea.transforms.codec.downloads import fetch_vgg16
from parafovea.transforms.codec.encoder import load_vgg16_encoder
from parafovea.transforms.codec.training.loss import LossWeights, compute_loss_terms
from parafovea.transforms.codec.training.samples import PATCH_SIZE, PatchBatches, sample_poolings

WARM_UP_STEPS = 200
AVERAGE_DECAY = 0.998

Objective = Callable[..., dict[str, Tensor]]  # from a step's tensors to the weighted loss terms


@dataclass(frozen=True)
class DecoderTrainingConfig:
    steps: int = 20_000
    batch_size: int = 15
    lr: float = 1e-3
    seed: int = 0
    weights: LossWeights = field(default_factory=LossWeights)

    def get_learning_rate(self, step: int) -> float:
        """The schedule is a warm-up, a plateau, and linear decay over the last two thirds."""
        return self.lr * min((step + 1) / WARM_UP_STEPS, 1, 1.5 * (1 - step / self.steps))


def _view_as_matrix(kernel: torch.Tensor) -> torch.Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


def initialise_convolutions(model: nn.Module) -> None:
    for name, conv in model.named_modules():
        if isinstance(conv, nn.Conv2d):
            assert conv.bias is not None
            nn.init.kaiming_normal_(conv.weight, a=0.1)
            nn.init.zeros_(conv.bias)
            if name.endswith(("second", "to_rgb")):
                conv.weight.data *= 0.1  # starts near the identity, and near gray


def fit_model[Model: nn.Module](
    model: Model,
    batches: PatchBatches,
    prepare_inputs: Callable[[Tensor, np.random.Generator], tuple[Tensor, ...]],
    objectives: dict[int, Objective],
    output: Path,
    config: DecoderTrainingConfig,
    runtime: Runtime,
    export_state: Callable[[Model], dict[str, Tensor]] = nn.Module.state_dict,
) -> None:
    """Train `model`, and write `export_state` of its running average to `output` in float16.

    `objectives` maps the step at which each objective takes over to that objective.
    """
    average = copy.deepcopy(model).requires_grad_(False)
    # Muon converges faster than AdamW here, but takes only matrices: give it views of the kernels.
    kernels = [
        parameter for parameter in model.parameters() if parameter.ndim == 4 and len(parameter) > 3
    ]
    matrices = [_view_as_matrix(kernel.data) for kernel in kernels]
    muon = torch.optim.Muon(matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    other_parameters = [
        parameter
        for parameter in model.parameters()
        if not any(parameter is kernel for kernel in kernels)
    ]
    adam = torch.optim.AdamW(other_parameters, betas=(0.9, 0.99), fused=True)

    def compute_gradients(
        objective: Objective, *inputs: Tensor
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        terms = objective(*inputs)
        model.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        gradients = [cast(Tensor, parameter.grad) for parameter in kernels + other_parameters]
        gradients[: len(kernels)] = map(_view_as_matrix, gradients[: len(kernels)])
        return {name: term.detach() for name, term in terms.items()}, gradients

    graphs = {
        start: GraphedFunction(partial(compute_gradients, objective))
        for start, objective in objectives.items()
    }
    stateful_objects: dict[str, Any] = {
        "decoder": model,
        "average": average,
        "muon": muon,
        "adam": adam,
    }
    thumbnails = [photo.resize((4, 4)).tobytes().hex() for photo in batches.photos]
    resume = ResumeFile(output.with_suffix(".resume"), hash_json(asdict(config), thumbnails))
    first_step = 0
    if state := resume.load():
        first_step = state["step"]
        for name, stateful in stateful_objects.items():
            stateful.load_state_dict(state[name])

    steps = range(first_step, config.steps)
    worker_count = 8 if runtime.device.type == "cuda" else 0
    loader = torch.utils.data.DataLoader(
        batches, None, sampler=steps, num_workers=worker_count, pin_memory=worker_count > 0
    )
    progress = tqdm(loader, output.stem, config.steps, initial=first_step, mininterval=10)
    for step, batch in enumerate(progress, first_step):
        generator = np.random.default_rng([config.seed, step, 1])
        inputs = prepare_inputs(batch.to(runtime.device, non_blocking=True), generator)
        terms, gradients = graphs[max(start for start in graphs if start <= step)](*inputs)
        for parameter, value in zip(matrices + other_parameters, gradients, strict=True):
            parameter.grad = value
        for optimiser in (muon, adam):
            optimiser.param_groups[0]["lr"] = config.get_learning_rate(step)
            optimiser.step()
        with torch.no_grad():
            blend = max(1 - AVERAGE_DECAY, 10 / (step + 10))
            torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), blend)
        if step % 100 == 0:
            progress.set_postfix({name: term.item() for name, term in terms.items()}, False)
        if step % 50 == 0 and resume.is_due():
            states = {name: stateful.state_dict() for name, stateful in stateful_objects.items()}
            resume.save({"step": step + 1} | states)

    weights = {name: value.half() for name, value in export_state(average).items()}
    write_weights(output, weights, {"recipe": to_canonical_json(asdict(config))})
    resume.discard()


def train_decoder(
    photos: list[Image.Image], output: Path, config: DecoderTrainingConfig, runtime: Runtime
) -> None:
    encoder = load_vgg16_encoder(fetch_vgg16())
    codec = BuiltinCodec(encoder, nn.Identity()).move_to_runtime(runtime)
    batches = PatchBatches(photos, config.batch_size, config.seed)
    poolings = sample_poolings(config.seed, runtime.device)
    samples = [batches[step].to(runtime.device) for step in range(min(config.steps, 16))]
    features = torch.cat([encoder(upsample_images(batch)).float() for batch in samples])
    rms = features.square().mean((0, 2, 3)).sqrt()
    torch.manual_seed(config.seed)
    decoder = LightDecoder()
    initialise_convolutions(decoder)
    decoder.channel_rms.copy_(rms.clamp(min=0.1 * rms.mean()).view(-1, 1, 1))
    runtime.move_module(decoder)

    def prepare_inputs(batch: Tensor, generator: np.random.Generator) -> tuple[Tensor, ...]:
        generators = generator.spawn(2 * max(1, len(batch) // 5))
        noise = codec.sample_noise_features(batch, (PATCH_SIZE, PATCH_SIZE), generators)
        pooling, cells = poolings[generator.integers(len(poolings))]
        features = encoder(upsample_images(batch)).float()
        perturbed = pooling.perturb_features(features[: len(noise) // 2].repeat(2, 1, 1, 1), noise)
        return batch, features, perturbed, cells, pooling.strengths, pooling.owner

    def compute_terms(
        batch: Tensor, features: Tensor, perturbed: Tensor, *layout: Tensor
    ) -> dict[str, Tensor]:
        with runtime.autocast():
            decoded = decoder(torch.cat([features, perturbed]))
        return compute_loss_terms(
            encoder, config.weights, decoded, batch, features, perturbed, *layout
        )

    fit_model(decoder, batches, prepare_inputs, {0: compute_terms}, output, config, runtime)
