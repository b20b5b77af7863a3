"""Read the authors' two weight files, or the classic AdaIN pair."""

from pathlib import Path

from torch import Tensor, nn

from parafovea.errors import ParafoveaError
from parafovea.io.weights import read_weights
from parafovea.transforms.codec.decoders import AdainDecoder
from parafovea.transforms.codec.encoder import VGG19_CHANNELS, Encoder

# Child indices in the files' plain Sequentials.
ENCODER_LAYERS = (2, 5, 9, 12, 16, 19, 22, 25, 29)
DECODER_LAYERS = (1, 5, 8, 11, 14, 18, 21, 25, 28)


def _load_weights(module: nn.Module, path: Path, layers: tuple[int, ...]) -> None:
    try:
        stored = read_weights(path)
        state: dict[str, Tensor] = {
            f"convs.{index}.{part}": stored[f"{layer}.{part}"].float()
            for index, layer in enumerate(layers)
            for part in ("weight", "bias")
        }
        if isinstance(module, Encoder):
            state["colour_matrix"] = stored["0.weight"].float().reshape(3, 3)
            state["colour_offset"] = stored["0.bias"].float()
        module.load_state_dict(state, assign=True)
    except (KeyError, RuntimeError, ParafoveaError) as error:
        cause = f"it has no tensor {error}" if isinstance(error, KeyError) else error
        raise ParafoveaError(
            f"{path} does not contain weights in the authors' format: {cause}\n"
            "Replace the file, or use codec: builtin or codec: deza."
        ) from error


def read_adain_networks(encoder_file: Path, decoder_file: Path) -> tuple[Encoder, AdainDecoder]:
    encoder = Encoder(VGG19_CHANNELS)
    decoder = AdainDecoder()
    _load_weights(encoder, encoder_file, ENCODER_LAYERS)
    _load_weights(decoder, decoder_file, DECODER_LAYERS)
    return encoder, decoder
