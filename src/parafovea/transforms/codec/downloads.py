"""Fetch pretrained weights once, into the cache directory."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from parafovea.errors import ParafoveaError
from parafovea.io.download import download_file
from parafovea.io.files import write_atomically
from parafovea.io.hub import RevisionPin, fetch_from_hub
from parafovea.io.locks import lock_beside
from parafovea.transforms.codec import files as codec_files
from parafovea.transforms.codec.adain_weights import read_adain_networks

VGG16_MODEL = "timm/vgg16.tv_in1k"
VGG16_PIN = RevisionPin(
    revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    size=553_432_986,
    sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)
# SHA-256 of the tensor names and values, which is independent of the safetensors version.
VGG16_FINGERPRINT = "02ea23240491c2589ec6c79346a0cd2cde49db15b57118399c02f252fb928f83"


def fetch_vgg16() -> Path:
    """VGG16's convolutions under torchvision's keys. They serve the codec, LPIPS and DISTS."""
    path = codec_files.get_vgg16_path()
    if not path.exists():
        with lock_beside(path):
            if not path.exists():  # another process may have downloaded it meanwhile
                _download_convolutions(path)
    if _hash_weights(path, path.stat().st_ctime_ns) != VGG16_FINGERPRINT:
        raise ParafoveaError(
            f"{path} is damaged or holds other weights than {VGG16_MODEL}. "
            "Delete it, and it will be downloaded again."
        )
    return path


def _download_convolutions(path: Path) -> None:
    hint = f"Without a network, copy {path.name} from another machine to {path.parent}."
    checkpoint_path = fetch_from_hub(VGG16_MODEL, "model.safetensors", VGG16_PIN, hint)
    with safe_open(checkpoint_path, "np") as file, write_atomically(path) as temporary_path:
        keys = [key for key in list(file.keys()) if key.startswith("features.")]
        temporary_path.write_bytes(save({key: file.get_tensor(key) for key in keys}))
    checkpoint_path.unlink()  # 90 % of it is the unused classifier


@cache
def _hash_weights(path: Path, ctime_ns: int) -> str | None:
    try:
        weights = load_file(path)
    except SafetensorError:
        return None
    checksum = hashlib.sha256()
    for key in sorted(weights):
        checksum.update(key.encode())
        checksum.update(weights[key].data)
    return checksum.hexdigest()


def fetch_deza() -> Path:
    """Return the directory of the authors' two files, which are validated before being moved in."""
    directory = codec_files.get_deza_directory()
    if not all(map(Path.exists, codec_files.list_deza_files())):
        with (
            lock_beside(directory),
            tempfile.TemporaryDirectory(dir=directory.parent) as temporary_path,
        ):
            if not all(map(Path.exists, codec_files.list_deza_files())):
                files = _download_deza_files(Path(temporary_path))
                directory.mkdir(exist_ok=True)
                for file in files:
                    file.replace(directory / file.name)
    return directory


def _download_deza_files(temporary_path: Path) -> list[Path]:
    url = os.environ.get("PARAFOVEA_DEZA_URL", codec_files.DEZA_URL)
    archive = temporary_path / "models.zip"
    download_file(url, archive, advice=codec_files.ALTERNATIVES_HINT)
    files = [temporary_path / file.name for file in codec_files.list_deza_files()]
    try:
        with zipfile.ZipFile(archive) as zip_file:
            for file in files:
                with (
                    zip_file.open(f"modelsPyTorch/{file.name}") as member,
                    file.open("wb") as destination,
                ):
                    shutil.copyfileobj(member, destination)
        read_adain_networks(*files)
    except (OSError, KeyError, zipfile.BadZipFile, ParafoveaError) as error:
        raise ParafoveaError(
            f"Could not get the authors' weights from {url}: {error}\n"
            f"{codec_files.ALTERNATIVES_HINT}"
        ) from error
    return files
