"""The paths of each codec's weights. Does not import torch."""

from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.io.cache import get_cache_directory

BUILTIN_DECODER = Path(__file__).with_name("decoder.safetensors")
# Increment a revision when its codec renders the same image differently, as with new weights.
REVISIONS = {"built-in codec": 2, "authors' codec": 1}
DEZA_URL = "https://www.dropbox.com/s/vktpuc16pj5stac/modelsPyTorch.zip?dl=1"
ENCODER_FILE = "vgg_normalised.pth"
DECODER_FILES = ("decoder-content-similar.pth", "decoder.pth")
ALTERNATIVES_HINT = (
    "Use codec: builtin, or codec: <directory> with a directory that holds "
    f"{ENCODER_FILE} and {' or '.join(DECODER_FILES)}."
)


def get_vgg16_path() -> Path:
    return get_cache_directory() / "vgg16-features.safetensors"


def get_deza_directory() -> Path:
    return get_cache_directory() / "deza"


def list_deza_files() -> list[Path]:
    return [get_deza_directory() / name for name in (ENCODER_FILE, DECODER_FILES[0])]


def get_safetensors_path(codec: str | Path) -> Path | None:
    """Return the path of shipped or retrained weights, or None for the authors' format."""
    path = BUILTIN_DECODER if codec == "builtin" else Path(codec).expanduser()
    return path if path.suffix == ".safetensors" else None


def get_codec_revision(codec: str) -> dict[str, int]:
    name = "built-in codec" if get_safetensors_path(codec) else "authors' codec"
    return {name: REVISIONS[name]}


def find_adain_files(directory: Path) -> tuple[Path, Path]:
    """Return the paths of the encoder and the decoder in a `directory` of the authors' format."""
    decoder_paths = [directory / name for name in DECODER_FILES if (directory / name).is_file()]
    if not (decoder_paths and (directory / ENCODER_FILE).is_file()):
        raise ParafoveaError(
            f"codec: {directory} is not builtin, deza, a .safetensors decoder, or a directory that "
            f"holds {ENCODER_FILE} and {' or '.join(DECODER_FILES)}."
        )
    return directory / ENCODER_FILE, decoder_paths[0]
