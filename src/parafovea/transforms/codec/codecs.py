"""A codec is an encoder with its decoder and its source of noise."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file
from parafovea.io.weights import read_weights
from parafovea.transforms.codec import noise
from parafovea.transforms.codec.adain_weights import read_adain_networks
from parafovea.transforms.codec.decoders import LightDecoder
from parafovea.transforms.codec.distilled import DistilledNetworks
from parafovea.transforms.codec.downloads import fetch_deza, fetch_vgg16
from parafovea.transforms.codec.encoder import load_vgg16_encoder
from parafovea.transforms.codec.files import find_adain_files, get_safetensors_path
from parafovea.transforms.codec.tiles import run_tiled
from parafovea.transforms.geometry import Shape
from parafovea.transforms.gradients import requires_gradient
from parafovea.transforms.pixels import resize_images
from parafovea.transforms.windows import CELL, get_grid_shape

Generators = list[np.random.Generator]
FLOAT16_THRESHOLD_PIXELS = (
    4_000_000  # in float32, each set of features of such an output takes 0.5 GB
)


class Codec(nn.Module):
    """The authors' codec, which encodes the image and new noise at twice the output size."""

    input_zoom = 2  # source detail beyond this multiple of the output's size is not used
    true_colours = False  # whether renderings are corrected to the source's colours
    # Whether `render` and `Foveation` crop and resize a source as a study does, and seed the noise
    # from the result. All three then give one texture.
    resizes_like_study = False
    native_side: int | None = None  # larger textures are built on one with this short side

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, files: tuple[Path, ...] = ()
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.files = files
        self.requires_grad_(False)

    def hash_weights(self) -> dict[str, str]:
        return {file.name: hash_file(file) for file in self.files}

    def move_to_runtime(self, runtime: Runtime) -> Codec:
        """Move and cast the parameters in place. Buffers stay in float32."""
        for parameter in runtime.move_module(self).parameters():
            parameter.data = parameter.data.to(runtime.dtype)
        return self

    def prepare_input(self, images: Tensor, shape: Shape) -> Tensor:
        """Return the encoder's input for an output of `shape`, padded to whole cells."""
        images = resize_images(images, (self.input_zoom * shape[0], self.input_zoom * shape[1]))
        if self.input_zoom == 1:
            images = upsample_images(images)
        bottom, right = (-side % CELL for side in images.shape[-2:])
        return F.pad(images, (0, right, 0, bottom), "reflect") if bottom or right else images

    def get_feature_dtype(self, images: Tensor, shape: Shape) -> torch.dtype:
        """Return the dtype that stores features between steps. Computation is not affected."""
        dtype = next(self.encoder.parameters()).dtype
        is_large = shape[0] * shape[1] > FLOAT16_THRESHOLD_PIXELS and not requires_gradient(images)
        return torch.float16 if is_large and dtype == torch.float32 else dtype

    def encode(self, images: Tensor, shape: Shape) -> Tensor:
        dtype = self.get_feature_dtype(images, shape)
        return run_tiled(self.encoder, self.prepare_input(images, shape), dtype)

    def sample_noise_features(self, images: Tensor, shape: Shape, generators: Generators) -> Tensor:
        pairs = zip(self.prepare_input(images, shape), generators, strict=True)
        noise_images = torch.stack([noise.sample_noise_like(*pair) for pair in pairs])
        return run_tiled(self.encoder, noise_images, self.get_feature_dtype(images, shape))

    def decode(self, features: Tensor, shape: Shape) -> Tensor:
        height, width = (self.input_zoom * side for side in shape)
        return resize_images(
            run_tiled(self.decoder, features)[..., :height, :width].clamp(0, 1), shape
        )


class BuiltinCodec(Codec):
    """Reads the image at the output size, and samples noise features from a precomputed bank."""

    input_zoom = 1
    true_colours = True
    native_side = 256
    _bank: Tensor | None = None

    def get_bank(self, device: torch.device) -> Tensor:
        """(cells, channels) of noise features."""
        if self._bank is None:
            self._bank = noise.extract_bank(self.encoder(noise.generate_bank_image().to(device)))
        return self._bank

    def sample_noise_features(self, images: Tensor, shape: Shape, generators: Generators) -> Tensor:
        bank = self.get_bank(images.device).to(self.get_feature_dtype(images, shape))
        return noise.draw_from_bank(bank, get_grid_shape(shape), generators)


class DistilledCodec(BuiltinCodec):
    """Encodes the image without enlarging it, and reads its noise bank from its file."""

    resizes_like_study = True
    bank: Tensor

    def __init__(self, networks: DistilledNetworks, files: tuple[Path, ...] = ()) -> None:
        super().__init__(networks.encoder, networks.decoder, files)
        self.register_buffer("bank", networks.bank)

    def get_bank(self, device: torch.device) -> Tensor:
        return self.bank

    def prepare_input(self, images: Tensor, shape: Shape) -> Tensor:
        bottom, right = (-side % (CELL // 2) for side in shape)
        return F.pad(resize_images(images, shape), (0, right, 0, bottom), "replicate")


def upsample_images(images: Tensor) -> Tensor:
    return F.interpolate(images, scale_factor=2, mode="bicubic")


def get_input_zoom(name: str | Path) -> int:
    return (BuiltinCodec if get_safetensors_path(name) else Codec).input_zoom


def load_codec(name: str | Path) -> Codec:
    """One of CODEC_NAMES, a file of retrained weights, or a directory in the authors' format."""
    path = get_safetensors_path(name)
    if not path:
        files = find_adain_files(fetch_deza() if name == "deza" else Path(name).expanduser())
        return Codec(*read_adain_networks(*files), files)
    state = {key: value.float() for key, value in read_weights(path).items()}
    with torch.device("meta"):
        networks = DistilledNetworks() if "bank" in state else LightDecoder()
    try:
        networks.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise ParafoveaError(
            f"{path} is not a decoder for the builtin codec, nor a distilled codec: {error}"
        ) from error
    if isinstance(networks, DistilledNetworks):
        return DistilledCodec(networks, (path,))
    vgg16 = fetch_vgg16()
    return BuiltinCodec(load_vgg16_encoder(vgg16), networks, (vgg16, path))
