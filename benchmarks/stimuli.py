"""Measure what docs/stimuli.md promises: python benchmarks/stimuli.py MEASURE DIRECTORY [options]

`sizes` and `memory` need large, sharp photographs; the others accept any.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from codec_quality import measure_fine_detail
from PIL import Image, ImageOps

from parafovea import Foveation
from parafovea.compute.runtime import retain_freed_memory
from parafovea.data.listing import iterate_image_paths
from parafovea.media.reading import read_rgb
from parafovea.transforms.pixels import (
    compute_luminance,
    quantise_images,
    resize_images,
    to_float_images,
    to_uint8_pixels,
)
from parafovea.transforms.windows import Windows

OCTAVES = 0.5 ** np.arange(1, 7)  # their edges, in cycles per pixel
PERIPHERY = 2.5  # rings; 80 px from the centre at 256 px


def load_photographs(options):
    names = sorted(iterate_image_paths(options.directory))
    for name in names[:: max(1, len(names) // options.images)][: options.images]:
        image = read_rgb(options.directory / name)
        fitted = ImageOps.fit(image, options.size[::-1], Image.Resampling.BICUBIC)
        yield Path(name).stem, to_float_images(np.array(fitted)[None])


def create_foveation(options, scale=0.4, size=None, **settings):
    return Foveation(scale, size or options.size, precision=options.precision, **settings)


def print_summary(name, values):
    """The mean over photographs, and the range."""
    low, mean, high = (
        f(np.array(values, float), 0).round(2).tolist() for f in (np.min, np.mean, np.max)
    )
    print(f"{name}: {mean}, from {low} to {high}", flush=True)


def measure_colours(options):
    reference = create_foveation(options, 0)
    errors = [
        (quantise_images(reference(x)) - x).square().mean() for _, x in load_photographs(options)
    ]
    print_summary(f"PSNR of Reference on {len(errors)} photographs, dB", -10 * np.log10(errors))
    levels = torch.tensor(list(itertools.product((0, 64, 128, 192, 255), repeat=3)))
    flat = levels.view(-1, 3, 1, 1).expand(-1, -1, 64, 64) / 255
    for name, scale in (("Reference", 0), ("texture", 0.4)):
        error = (
            255 * (quantise_images(create_foveation(options, scale, 64)(flat)) - flat).abs().max()
        )
        print(f"largest error of any pixel in {len(flat)} flat colours, {name}: {error:.0f} levels")


def get_periphery_mask(images):
    return Windows(tuple(images.shape[-2:])).compute_coordinates()[0] > PERIPHERY


def compute_octave_contrasts(images):
    gray = compute_luminance(images)[0, 0].numpy()
    mirrored = np.pad(gray, [(0, side) for side in gray.shape], "symmetric")
    y_frequencies, x_frequencies = (np.fft.fftfreq(side) for side in mirrored.shape)
    frequency = np.hypot(y_frequencies[:, None], x_frequencies)
    spectrum = np.fft.fft2(mirrored)
    bands = ((low < frequency) & (frequency <= high) for high, low in itertools.pairwise(OCTAVES))
    parts = (np.fft.ifft2(spectrum * band).real[: len(gray), : gray.shape[1]] for band in bands)
    return np.array([part[get_periphery_mask(images)].std() for part in parts])


def compute_window_colour_errors(a, b):
    """The mean and the largest difference of the peripheral windows' mean colours, in levels."""
    window = Windows(tuple(a.shape[-2:])).find_dominant_windows()[get_periphery_mask(a)]
    sums = [
        np.bincount(window, channel[get_periphery_mask(a)]) for channel in 255 * (a - b)[0].numpy()
    ]
    areas = np.bincount(window)
    errors = np.abs(sums)[:, areas >= 64] / areas[areas >= 64]
    return errors.mean(), errors.max()


def measure_sizes(options):
    small_shape = (256, round(256 * options.size[1] / options.size[0]))
    large = create_foveation(options, same_noise=options.same_noise)
    small = create_foveation(options, size=small_shape, same_noise=options.same_noise)
    rows = []
    for name, source in load_photographs(options):
        texture = quantise_images(large(source))
        if options.out:
            Image.fromarray(to_uint8_pixels(texture)[0].numpy()).save(options.out / f"{name}.png")
        reduced = resize_images(texture, small_shape)
        mask = get_periphery_mask(source)
        row = {
            "fine detail / source": measure_fine_detail(texture, mask)
            / measure_fine_detail(source, mask)
        }
        for seed, noise in enumerate(("the same seed", "another seed")):
            other = quantise_images(small(source, seed=seed))
            ratios = compute_octave_contrasts(reduced) / compute_octave_contrasts(other)
            row[f"contrast by octave, finest first / 256 px with {noise}"] = ratios
            row[f"window colours, mean and largest, {noise}"] = compute_window_colour_errors(
                reduced, other
            )
        rows.append(row)
    for name in rows[0]:
        print_summary(name, [row[name] for row in rows])


def measure_steadiness(options):
    foveate = create_foveation(options, same_noise=True)
    generator = np.random.default_rng(0)
    changes = []
    for _, source in load_photographs(options):
        fixation = generator.uniform(0.2, 0.8, 2)
        first = quantise_images(foveate(source, fixation=fixation))
        perturbed = (
            foveate((source + 1 / 255).clamp(max=1), fixation=fixation),
            foveate(source, fixation=fixation + 0.0001),
        )
        changes.append(
            [255 * (quantise_images(x) - first).square().mean().sqrt().item() for x in perturbed]
        )
    print_summary("RMS change in levels: one level brighter, the fixation moved by 0.0001", changes)


def measure_gaze(options):
    foveate = create_foveation(options)
    images = torch.cat([x for _, x in load_photographs(options)])
    foveate(images[:2])
    seconds = np.zeros((2, 2))
    for batch in images.split(5):  # interleaved, so that both run under the same load
        for row, fixation in zip(seconds, ((0.5, 0.5), torch.rand(len(batch), 2)), strict=True):
            foveate(batch[:1], fixation=(0.5, 0.5))
            start = np.array([time.perf_counter(), time.process_time()])
            foveate(batch, fixation=fixation)
            row += [time.perf_counter(), time.process_time()] - start
    for name, (shared, per_image) in zip(("wall", "CPU"), seconds.T, strict=True):
        print(
            f"{name}: {shared:.1f} s at one fixation, "
            f"{per_image:.1f} s with one each ({per_image / shared:.3f})"
        )


def measure_memory(options):
    source = options.directory / min(iterate_image_paths(options.directory))
    command = [sys.executable, "-c", "from parafovea.cli.main import main; main()", "render"]
    command += [source, "--size", "{1}x{0}".format(*options.size), "--precision", options.precision]
    with tempfile.TemporaryDirectory() as out:
        process = subprocess.Popen(
            [*command, "--out", options.out or out, *options.extra_arguments]
        )
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss * 1024 / 1e9
    print(f"exit status {status}, {seconds:.0f} CPU seconds, peak {peak:.2f} GB")


if __name__ == "__main__":
    measures = {
        "colours": measure_colours,
        "sizes": measure_sizes,
        "steadiness": measure_steadiness,
        "gaze": measure_gaze,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="`memory` passes any other options to `parafovea render`."
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--images", type=int, default=100, help="at most this many, evenly spread")
    parser.add_argument("--size", default="256x256", help="WIDTHxHEIGHT")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--out", type=Path, help="a directory for the rendered images")
    parser.add_argument("--steady", dest="same_noise", action="store_true", help="for `sizes`")
    arguments, arguments.extra_arguments = parser.parse_known_args()
    arguments.size = tuple(int(side) for side in reversed(arguments.size.split("x")))
    retain_freed_memory()
    measures[arguments.measure](arguments)
