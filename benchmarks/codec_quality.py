"""Measure a codec on photographs.

Usage: python benchmarks/codec_quality.py DIRECTORY [CODEC] [MOSAIC.png]
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from parafovea import Foveation
from parafovea.compute.runtime import Runtime
from parafovea.matching.fit import MatchingSample, fit_transform
from parafovea.media.reading import crop_centre_square, read_rgb
from parafovea.transforms.blur import apply_uniform_blur
from parafovea.transforms.codec.training.spectra import LocalSpectra
from parafovea.transforms.kinds import read_transform
from parafovea.transforms.pixels import (
    compute_luminance,
    quantise_images,
    to_float_images,
    to_uint8_pixels,
)
from parafovea.transforms.rendering import RenderContext
from parafovea.transforms.ssim import compute_ssim
from parafovea.transforms.windows import Windows

BLUR_NAMES = ("uniform_blur", "foveated_blur")
SIZE = 256
PERIPHERY = 2.5  # rings; 80 px from the centre at 256 px


def measure_fine_detail(images, mask=...):
    return (images - apply_uniform_blur(images, 1.0)).abs().mean((0, 1))[mask].mean().item()


def compute_luminance_mse(a, b):
    return (255 * (compute_luminance(a) - compute_luminance(b))).square().mean().item()


def measure_fine_amplitude(spectra, other):
    """Return the geometric mean ratio of luminance amplitudes above 0.2 cycles per pixel."""
    frequency = torch.fft.fftfreq(spectra.power.shape[-1])
    fine = torch.hypot(frequency[:, None], frequency) > 0.2
    return (spectra.power / other.power)[:, 0, fine].log().mean().exp().sqrt().item()


def measure_window_sd(planes):
    """Return the area-weighted mean SD of (N, 1, H, W) `planes` in the windows beyond 80 px."""
    windows = Windows((SIZE, SIZE))
    labels = np.where(
        windows.compute_coordinates()[0] > PERIPHERY, windows.find_dominant_windows(), 0
    )
    indices, areas = np.unique(labels[labels > 0], return_counts=True)
    with np.errstate(invalid="ignore"):  # scipy also divides for the unused labels
        sds = [ndimage.standard_deviation(plane, labels, indices) for plane in planes[:, 0].cpu()]
    return np.average(np.mean(sds, 0), weights=areas)


def compute_green_magenta(images):
    return images[:, 1:2] - images[:, ::2].mean(1, keepdim=True)


def measure_codec(source, codec):
    """Return the model card's metrics, and the source, Reference, texture and blurred images."""
    reference, texture = (
        quantise_images(Foveation(scale, SIZE, codec, precision="float32")(source))
        for scale in (0, 0.4)
    )
    context = RenderContext((SIZE, SIZE), Runtime.from_options(source.device))
    uniform_fit, ring_fit = (
        fit_transform(
            read_transform({"transform": name, "match": "texture"}).resolve_defaults(0, None),
            context,
            MatchingSample.from_tensors(reference, texture),
        )
        for name in BLUR_NAMES
    )
    blurred = quantise_images(apply_uniform_blur(reference, uniform_fit.values[0]))
    offsets = torch.arange(SIZE, device=source.device) + 0.5 - SIZE / 2
    periphery = torch.hypot(offsets[:, None], offsets) > 80
    spectra = [LocalSpectra(images, source) for images in (source, reference, texture)]
    metrics = {
        "images": len(source),
        "reference PSNR": -10 * (reference - source).square().mean((1, 2, 3)).log10().mean().item(),
        "reference SSIM": compute_ssim(source, reference).mean().item(),
        "reference detail": measure_fine_detail(reference) / measure_fine_detail(source),
        "texture SSIM": uniform_fit.overall_target,
        "by ring": ring_fit.target,
        "matched sigma": uniform_fit.values[0],
        "texture MSE": compute_luminance_mse(texture, reference),
        "blur MSE": compute_luminance_mse(blurred, reference),
        "peripheral detail": measure_fine_detail(texture, periphery)
        / measure_fine_detail(reference, periphery),
        "peripheral contrast": measure_window_sd(compute_luminance(texture))
        / measure_window_sd(compute_luminance(reference)),
        "green-magenta SD": measure_window_sd(compute_green_magenta(texture))
        / measure_window_sd(compute_green_magenta(source)),
        "fine amplitude": [measure_fine_amplitude(b, a) for a, b in pairwise(spectra)],
        "grid locking": [spectrum.measure_grid_locking().mean().item() for spectrum in spectra],
    }
    rounded = {name: np.round(value, 4).tolist() for name, value in metrics.items()}
    return rounded, [source, reference, texture, blurred]


def load_photographs(directory):
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return to_float_images(np.stack([crop_centre_square(read_rgb(path), SIZE) for path in paths]))


def build_mosaic(image_sets, column_count=7):
    step = max(1, len(image_sets[0]) // column_count)
    rows = [
        torch.cat(list(to_uint8_pixels(images[::step][:column_count])), dim=1)
        for images in image_sets
    ]
    return Image.fromarray(torch.cat(rows).cpu().numpy())


if __name__ == "__main__":
    codec_name = sys.argv[2] if len(sys.argv) > 2 else "builtin"
    metrics, image_sets = measure_codec(load_photographs(sys.argv[1]), codec_name)
    print("\n".join(f"{name:>18}  {value}" for name, value in metrics.items()))
    if sys.argv[3:]:
        build_mosaic(image_sets).save(sys.argv[3])
