"""Download one revision of a Hugging Face file into Parafovea's cache directory."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.io.cache import get_hub_path
from parafovea.io.download import download_file
from parafovea.io.files import write_text_atomically

SHA256_DIGITS = 64
MAX_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class RevisionPin:
    revision: str  # a commit hash
    size: int | None
    sha256: str | None


def get_pin_path(file: Path) -> Path:
    """Return the path of the JSON file that records the revision of `file`."""
    return file.with_name(f"{file.name}.pin.json")


def fetch_from_hub(
    repository: str, name: str, pin: RevisionPin | None = None, advice: str = ""
) -> Path:
    """Return the cache path of the file `name` in `repository`, downloading it if necessary.

    Without a `pin`, the revision that is newest at the first call is pinned. `advice` ends the
    error message.
    """
    path = get_hub_path(repository, name)
    if path.exists() and not pin:
        return path
    # huggingface_hub supplies the mirror and token. Its downloader would keep a second cache.
    from huggingface_hub import constants, hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    advice = advice or f"Without a network, copy {name} from another machine to {path.parent}."
    token_advice = (
        f"If {repository} is gated or private, request access on its Hugging Face page, and set "
        "HF_TOKEN to an access token of that account. Otherwise, check its name."
    )
    try:
        if constants.HF_HUB_OFFLINE and not path.exists():
            raise OSError("HF_HUB_OFFLINE is set")
        pin = pin or _get_or_create_pin(hf_hub_url(repository, name), get_pin_path(path))
        url = hf_hub_url(repository, name, revision=pin.revision)
    except Exception as error:  # the HTTP library, and so the exception type, varies by release
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            advice = token_advice
        cause = " ".join(str(error).split()).rstrip(".")
        raise ParafoveaError(
            f"Could not download {name} of {repository} from Hugging Face: {cause}.\n{advice}"
        ) from error
    checksum = pin.sha256 and f"sha256:{pin.sha256}"
    download_file(
        url,
        path,
        pin.size,
        checksum,
        advice=advice,
        headers=build_hf_headers(),
        authorization_advice=token_advice,
    )
    return path


def _get_or_create_pin(url: str, record_path: Path) -> RevisionPin:
    """Pin the newest revision before downloading, so that a resumed download uses the same one."""
    from huggingface_hub import constants, get_hf_file_metadata

    if record_path.exists():
        return RevisionPin(**json.loads(record_path.read_bytes()))
    # Mirrors advise an HF_HUB_ETAG_TIMEOUT of years, which overflows the timeout of a socket poll.
    timeout = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    metadata = get_hf_file_metadata(url, timeout=timeout, retry_on_errors=True)
    if not metadata.commit_hash:
        raise OSError("the server did not name a revision")
    # Only the ETag of a large file is its SHA-256.
    is_sha256 = len(metadata.etag or "") == SHA256_DIGITS
    pin = RevisionPin(metadata.commit_hash, metadata.size, metadata.etag if is_sha256 else None)
    write_text_atomically(record_path, json.dumps(asdict(pin)))
    return pin
