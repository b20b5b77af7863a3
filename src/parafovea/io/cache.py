"""Paths in the download cache. Imports only the standard library."""

import os
from pathlib import Path


def get_cache_directory() -> Path:
    """Return $PARAFOVEA_CACHE, or else `parafovea` in the XDG cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "parafovea"
    return Path(os.environ.get("PARAFOVEA_CACHE") or default).expanduser().absolute()


def get_hub_path(repository: str, filename: str) -> Path:
    """Return the cache path of a Hugging Face file. This needs no network access."""
    return get_cache_directory() / "hub" / repository / filename
