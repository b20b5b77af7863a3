"""A direct implementation of the authors' method: the benchmarks' baseline and the tests' oracle.

It shares no code with the package. Everything is float32, with torch's defaults.
"""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torchvision import datasets, models, transforms

TO_INPUT = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)


def _build_conv_block(inputs, outputs):
    return [nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3), nn.ReLU()]


def build_vgg(convs_per_stage=(2, 2, 4, 1)):
    """VGG19 through relu4_1, laid out as the authors' file is."""
    layers = [nn.Conv2d(3, 3, 1)]
    inputs = 3
    for outputs, count in zip((64, 128, 256, 512), convs_per_stage, strict=True):
        for _ in range(count):
            layers += _build_conv_block(inputs, outputs)
            inputs = outputs
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return nn.Sequential(*layers[:-1])


def build_decoder():
    layers = []
    for stage in ([512, 256], [256, 256, 256, 256, 128], [128, 128, 64], [64, 64, 3]):
        for inputs, outputs in itertools.pairwise(stage):
            layers += _build_conv_block(inputs, outputs)
        layers.append(nn.Upsample(scale_factor=2))
    return nn.Sequential(*layers[:-2])


def write_random_codec(directory):
    """Write weight files in the authors' format, with variance-preserving random weights."""
    torch.manual_seed(0)
    networks = {"vgg_normalised.pth": build_vgg(), "decoder-content-similar.pth": build_decoder()}
    for network in networks.values():
        for layer in network:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
    last = networks["decoder-content-similar.pth"][-1]
    last.weight.data *= 0.1
    last.bias.data.fill_(0.5)
    directory.mkdir(parents=True, exist_ok=True)
    for name, network in networks.items():
        torch.save(network.state_dict(), directory / name)
    return tuple(networks.values())


def _evaluate_profile(x):
    x = np.abs(x)
    return np.where(x <= 0.25, 1, np.where(x < 0.75, np.cos(np.pi * (x - 0.25)) ** 2, 0))


def generate_windows(height, width, scale=0.4, fixation=(0.5, 0.5)):
    """Yield each window's (height, width) weights and its strength."""
    zoom = min(height, width) / 512
    y, x = np.indices((height, width)) + 0.5
    x, y = x - fixation[0] * width, y - fixation[1] * height
    u = (
        np.log(np.maximum(np.hypot(x, y), 1e-9) / (35.87 * zoom)) / (2 * math.asinh(scale / 2))
        + 0.5
    )
    count = round(4 * math.pi / scale)
    angle = np.arctan2(y, x) * count / (2 * math.pi)
    sectors = [_evaluate_profile((angle - j + count / 2) % count - count / 2) for j in range(count)]
    yield np.where(u <= 0, 1, _evaluate_profile(u)), 0.0
    for ring in range(1, math.ceil(u.max()) + 1):
        band = _evaluate_profile(u - ring)
        for sector in sectors:
            window = band * sector
            if window.max() >= 0.2:
                radius = math.sqrt((window > 0.5).sum() / math.pi) * 26 / (512 * zoom)
                yield window, 2 / (1 + math.exp(-1.281 * radius)) - 1


def build_masks(height, width, scale=0.4, fixation=(0.5, 0.5)):
    """Return each window's cell mask and strength."""
    window_masks = []
    for window, strength in generate_windows(height, width, scale, fixation):
        tensor = torch.from_numpy(window)[None, None]
        small = F.interpolate(tensor, (height // 8, width // 8), mode="bilinear", antialias=True)
        window_masks.append((small[0, 0] > 0.001, strength))
    return window_masks


def perturb_features(content, style, noise, window_masks):
    """All three are (512, rows, columns)."""
    result = content.clone()
    for cells, strength in window_masks:
        if cells.sum() < 2:
            result[:, cells] = content[:, cells]
            continue
        window_noise = noise[:, cells]
        window_style = style[:, cells]
        white = (window_noise - window_noise.mean(1, keepdim=True)) / (
            window_noise.var(1, keepdim=True) + 1e-5
        ).sqrt()
        texture = white * (window_style.var(1, keepdim=True) + 1e-5).sqrt() + window_style.mean(
            1, keepdim=True
        )
        result[:, cells] = (1 - strength) * content[:, cells] + strength * texture
    return result


def sample_coloured_noise(image):
    colours = image.flatten(1)
    values, vectors = torch.linalg.eigh(colours.cov())
    mixing = vectors * values.clamp(min=0).sqrt()
    return (mixing @ torch.randn_like(colours) + colours.mean(1, keepdim=True)).view_as(image)


@torch.no_grad()
def render_image(encoder, decode, image, noise, window_masks):
    """One (3, H, W) image: three encoder passes and one of the decoder. No masks give Reference."""
    content, style, noise = (encoder(tensor[None])[0] for tensor in (image, image, noise))
    decoded = decode(perturb_features(content, style, noise, window_masks)[None]).clamp(0, 1)
    half = tuple(side // 2 for side in image.shape[1:])
    return F.interpolate(decoded, half, mode="bicubic", antialias=True).clamp(0, 1)[0]


def create_loader(directory, batch_size, workers, shuffle=False):
    return torch.utils.data.DataLoader(
        datasets.ImageFolder(directory, TO_INPUT),
        batch_size,
        shuffle,
        num_workers=workers,
        pin_memory=torch.cuda.is_available(),
        persistent_workers=workers > 0,
    )


def build_network(name, classes, device):
    return models.get_model(name, num_classes=classes).to(device)


def train_epoch(model, optimiser, batches, device):
    model.train()
    for images, labels in batches:
        optimiser.zero_grad()
        loss = F.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimiser.step()
    return loss.item()


@torch.no_grad()
def predict_classes(model, batches, device):
    model.eval()
    return torch.cat([model(images.to(device)).argmax(1).cpu() for images, _ in batches])
