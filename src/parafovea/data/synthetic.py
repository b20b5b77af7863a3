"""Generated scenes. Layout, texture, palette and a central object are each a cue to the class."""

import colorsys

import numpy as np
from numpy.typing import NDArray

from parafovea.data.scene_classes import SCENE_CLASSES
from parafovea.io.files import derive_seed

CUE_RELIABILITY = 0.8  # otherwise a cue is drawn from any class, so no single cue suffices
# Per class: cycles across the image, and the mean and spread of the orientation in degrees.
TEXTURE_PARAMETERS = ((14, 90, 12), (9, 45, 15), (16, 0, 12), (7, 0, 180), (22, 135, 25))
HUES = (0.56, 0.08, 0.3, 0.78, 0.95)
type Field = NDArray[np.float64]


def _generate_texture(class_index: int, size: int, generator: np.random.Generator) -> Field:
    """Return oriented band-pass noise over a 1/f background, with unit variance."""
    cycles, angle, spread = TEXTURE_PARAMETERS[class_index]
    fy = np.fft.fftfreq(size, 1 / size)[:, None]
    fx = np.fft.rfftfreq(size, 1 / size)
    frequency = np.maximum(np.hypot(fx, fy), 1)
    deviation = (np.degrees(np.arctan2(fy, fx)) - angle - generator.normal(0, 6) + 90) % 180 - 90
    band = np.exp(-2 * np.log(frequency / cycles) ** 2 - 0.5 * (deviation / spread) ** 2)
    amplitude = band / np.sqrt(np.square(band).sum()) + 0.35 / frequency
    noise = np.fft.rfft2(generator.standard_normal((size, size)))
    field = np.fft.irfft2(noise * amplitude, (size, size))
    return np.asarray((field - field.mean()) / field.std())


def _generate_ground_mask(
    class_index: int, x: Field, y: Field, generator: np.random.Generator
) -> NDArray[np.bool_]:
    """Return a mask that is true for the ground and false for the sky."""
    x = x - generator.normal(0, 0.06)
    y = y - generator.normal(0, 0.06)
    columns = np.floor(x * generator.uniform(6, 9) + 8).astype(int)
    heights = generator.uniform(-0.42, 0.15, 20)[columns]
    return (
        y > 0.03 * np.sin(9 * x),
        np.abs(x) > 0.12 + 0.8 * np.abs(y) * generator.uniform(0.6, 1),
        (columns % 2 == 0) | (y > 0.33),
        y > 1.1 * np.abs(x) - 0.33 + 0.03 * np.sin(23 * x),
        y > heights,
    )[class_index]


def _generate_object_mask(
    class_index: int, x: Field, y: Field, generator: np.random.Generator
) -> NDArray[np.bool_]:
    radius = generator.uniform(0.11, 0.17)
    x, y = ((axis - generator.normal(0, 0.02)) / radius for axis in (x, y))
    chebyshev_distance = np.maximum(np.abs(x), np.abs(y))
    distance = np.hypot(x, y)
    return (
        distance < 1,
        chebyshev_distance < 0.85,
        (y < 0.8) & (y > 2 * np.abs(x) - 1.1),
        (chebyshev_distance < 1.1) & (np.minimum(np.abs(x), np.abs(y)) < 0.35),
        (distance > 0.55) & (distance < 1.1),
    )[class_index]


def generate_scene(label: str, index: int, size: int, seed: int) -> NDArray[np.uint8]:
    """Return scene number `index` of the class `label`, with shape (size, size, 3)."""
    generator = np.random.default_rng(derive_seed("scene", seed, label, index))

    def draw_cue() -> int:
        is_reliable = generator.random() < CUE_RELIABILITY
        return (
            SCENE_CLASSES.index(label)
            if is_reliable
            else int(generator.integers(len(SCENE_CLASSES)))
        )

    def render_surface(hue: float, saturation: float, value: float, contrast: float) -> Field:
        colour = colorsys.hsv_to_rgb(generator.normal(hue, 0.09) % 1, saturation, value)
        texture = np.tanh(_generate_texture(draw_cue(), size, generator))[..., None]
        return np.asarray(np.array(colour) * (1 + contrast * texture))

    y, x = (np.indices((size, size)) + 0.5) / size - 0.5
    sky = render_surface(0.58, generator.uniform(0.1, 0.4), 0.85, 0.015) + 0.15 * y[..., None]
    ground = render_surface(
        HUES[draw_cue()], generator.uniform(0.2, 0.6), generator.uniform(0.4, 0.6), 0.5
    )
    central_object = render_surface(HUES[draw_cue()] + 0.5, 0.8, 0.8, 0.25)
    scene = np.where(_generate_ground_mask(draw_cue(), x, y, generator)[..., None], ground, sky)
    scene = np.where(
        _generate_object_mask(draw_cue(), x, y, generator)[..., None], central_object, scene
    )
    return np.rint(255 * scene.clip(0, 1)).astype(np.uint8)
