"""Reference and any number of textures from one encoding of the images."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from parafovea.transforms.codec.codecs import Codec, Generators
from parafovea.transforms.codec.noise import create_noise_generator, hash_pixels
from parafovea.transforms.colour import compute_colour_correction, preserve_grayscale
from parafovea.transforms.geometry import CENTRE, FIELD_OF_VIEW, Point, Shape
from parafovea.transforms.gradients import requires_gradient
from parafovea.transforms.octaves import get_coarser_shape, replace_low_frequencies, resample_like
from parafovea.transforms.pixels import resize_images, to_uint8_pixels
from parafovea.transforms.pooling import Pooling, build_pooling_and_fovea
from parafovea.transforms.windows import Windows, get_grid_shape


def get_encoding_batch_size(device: torch.device, shape: Shape) -> int:
    """Return a batch size that saturates a GPU, or that fits in a CPU's cache."""
    max_pixels = 32 * 256**2 if device.type == "cuda" else 256**2
    return next((n for n in (32, 16, 8, 4, 2) if n * shape[0] * shape[1] <= max_pixels), 1)


@dataclass(frozen=True)
class _TextureRequest:
    """The parameters that all octaves of one texture share."""

    scale: float
    fixations: list[Point]  # one for all images, or one for each
    field_of_view: float
    generators: Generators  # one for each image
    is_continuous: bool  # small input changes must cause small output changes

    def build_poolings(self, shape: Shape, device: torch.device) -> list[tuple[Pooling, Tensor]]:
        windows = (
            Windows(shape, self.scale, fixation, self.field_of_view) for fixation in self.fixations
        )
        return [build_pooling_and_fovea(layout, device, self.is_continuous) for layout in windows]


class Encoding:
    """A batch of (N, 3, H, W) images, encoded once, to be rendered at `shape`."""

    def __init__(self, codec: Codec, images: Tensor, shape: Shape) -> None:
        self.codec = codec
        self.images = images
        self.shape = shape
        self.features = codec.encode(images, shape)

    @property
    def reference(self) -> Tensor:
        return self._reference_and_correction[0]

    def render_texture(
        self,
        scale: float,
        seed: int,
        fixation: Point | list[Point] = CENTRE,
        field_of_view: float = FIELD_OF_VIEW,
        same_noise: bool = False,
    ) -> Tensor:
        """`fixation` is one point, or a list with a point for each image."""
        if scale == 0:
            return self.reference
        points = fixation if isinstance(fixation, list) else [fixation] * len(self.images)
        seed_components = (
            [()] * len(points) if same_noise else zip(self.content_hashes, points, strict=True)
        )
        generators = [create_noise_generator(seed, *components) for components in seed_components]
        points = points[:1] if len(set(points)) == 1 else points
        return self._render_octave(
            _TextureRequest(scale, points, field_of_view, generators, same_noise)
        )[0]

    @cached_property
    def content_hashes(self) -> list[str]:
        """Each image's hash, which seeds its noise. A caller may set those of the originals."""
        return list(map(hash_pixels, to_uint8_pixels(self.images.detach()).cpu().numpy()))

    @cached_property
    def _reference_and_correction(self) -> tuple[Tensor, Tensor | None]:
        decoded = self.codec.decode(self.features, self.shape)
        if not self.codec.true_colours:
            return decoded, None
        correction = compute_colour_correction(resize_images(self.images, self.shape), decoded)
        return self._apply_correction(decoded, correction), correction

    def _apply_correction(self, decoded: Tensor, correction: Tensor | None) -> Tensor:
        if correction is None:
            return decoded
        return preserve_grayscale((decoded + correction).clamp(0, 1), self.images)

    @cached_property
    def _coarse_encoding(self) -> Encoding | None:
        """The encoding one octave down, or None if `shape` is near the codec's native size."""
        shape = self.codec.native_side and get_coarser_shape(self.shape, self.codec.native_side)
        return Encoding(self.codec, self.images, shape) if shape else None

    def _render_octave(self, request: _TextureRequest) -> tuple[Tensor, Tensor]:
        """Return the texture, and the pooling strength at each feature cell."""
        # The smallest size draws its noise first, and so equals a rendering at that size.
        coarse = (
            self._render_coarse_texture(self._coarse_encoding, request)
            if self._coarse_encoding
            else None
        )
        poolings, foveas = zip(
            *request.build_poolings(self.shape, self.features.device), strict=True
        )
        texture = self._perturb_and_decode(
            self.codec.sample_noise_features(self.images, self.shape, request.generators), poolings
        )
        if coarse is not None:
            texture = replace_low_frequencies(coarse, texture)
            # With the texture's own features as the noise, detail comes to follow its edges.
            # That also magnifies any small change.
            if not request.is_continuous:
                texture = self._perturb_and_decode(self.codec.encode(texture, self.shape), poolings)
                texture = replace_low_frequencies(coarse, texture)
        strengths = torch.stack(
            [pooling.broadcast_to_cells(pooling.strengths) for pooling in poolings]
        )
        texture = torch.lerp(texture, self.reference, torch.stack(foveas)[:, None])
        return texture, strengths.view(-1, 1, *get_grid_shape(self.shape))

    def _render_coarse_texture(self, coarse_encoding: Encoding, request: _TextureRequest) -> Tensor:
        texture, strengths = coarse_encoding._render_octave(request)
        # The codec's error is larger at the coarser size. Add it back where the pooling
        # strength is low, since it would be a visible distortion there.
        codec_error = resample_like(self.reference, texture) - coarse_encoding.reference
        return texture + (1 - resample_like(strengths, texture)).square() * codec_error

    def _perturb_and_decode(self, noise: Tensor, poolings: tuple[Pooling, ...]) -> Tensor:
        """Overwrites `noise`, which at the largest size takes over a gigabyte."""
        mixed = torch.empty_like(noise) if requires_gradient(self.features) else noise
        step = len(noise) // len(poolings)
        for index, pooling in enumerate(poolings):
            chunk = slice(index * step, (index + 1) * step)
            pooling.perturb_features(self.features[chunk], noise[chunk], out=mixed[chunk])
        decoded = self.codec.decode(mixed, self.shape)
        return self._apply_correction(decoded, self._reference_and_correction[1])
