"""Download and verify one large file, resuming after dropped connections."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import sleep

import requests
from tqdm import tqdm
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from parafovea.errors import ParafoveaError
from parafovea.io.locks import lock_beside

TIMEOUT_SECONDS = 60.0
RETRY_SECONDS = (1, 4, 15, 40)  # delays between attempts that receive no new bytes
MAX_RETRY_AFTER_SECONDS = 3600
_CHUNK_BYTES = 1 << 16
_HTML_START = re.compile(rb"\s*<(!doctype html|html|head|body)", re.IGNORECASE)


class _PermanentError(Exception):
    """A download failure that a retry would not fix."""


class _UnauthorizedError(_PermanentError):
    """HTTP status 401 or 403."""


def download_file(
    url: str,
    target: Path,
    size: int | None = None,
    checksum: str | None = None,
    notice: str = "",
    advice: str = "",
    headers: Mapping[str, str] | None = None,
    authorization_advice: str = "",
) -> None:
    """Download `url` into `<target>.part`, and rename that to `target` once it is verified.

    `size` is in bytes; None accepts the size that the server reports. `checksum` is "md5:" or
    "sha256:" and a hex digest. `notice` is printed before the first request. `advice` ends the
    error message, or `authorization_advice` does after HTTP status 401 or 403.
    """
    partial_path = target.with_name(f"{target.name}.part")
    try:
        with lock_beside(target):
            if target.exists():
                if size not in (None, _get_file_size(target)) or _find_checksum_mismatch(
                    target, checksum
                ):
                    raise _PermanentError(
                        f"{target} has another size or checksum; move or delete it"
                    )
                return
            if size is None or _get_file_size(partial_path) > size:
                partial_path.unlink(missing_ok=True)
            size_text = f" {_format_size(size)}" if size else ""
            heading = f"Downloading{size_text} from {url} to {target}\n{notice}"
            print(heading.strip(), file=sys.stderr, flush=True)
            _check_free_space(target.parent, (size or 0) - _get_file_size(partial_path))
            _Transfer(url, headers or {}, partial_path, size).run_to_completion()
            if actual := _find_checksum_mismatch(partial_path, checksum):
                partial_path.unlink()  # the corrupt bytes cannot be located
                raise _PermanentError(f"checksum mismatch (expected {checksum}, got {actual})")
            partial_path.replace(target)
    except (_PermanentError, OSError) as error:
        lines = [f"Could not download {url}: {error}."]
        if size and (partial_size := _get_file_size(partial_path)):
            lines.append(
                f"The next attempt resumes from the {_format_size(partial_size)} in {partial_path}."
            )
        if isinstance(error, _UnauthorizedError):
            advice = authorization_advice or advice
        raise ParafoveaError("\n".join([*lines, advice]).strip()) from error


def _check_free_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < required_bytes:
        raise _PermanentError(
            f"it needs {_format_size(required_bytes)} in {directory}, "
            f"where {_format_size(free_bytes)} is free"
        )


@dataclass
class _Transfer:
    url: str
    headers: Mapping[str, str]
    partial_path: Path
    size: int | None  # in bytes; if None, the first response sets it

    def run_to_completion(self) -> None:
        backoff_delays = iter(RETRY_SECONDS)
        with _create_progress_bar(
            "downloading", self.size, _get_file_size(self.partial_path)
        ) as progress:
            while (previous_size := _get_file_size(self.partial_path)) != self.size:
                reason = "the server sent no new bytes"
                retry_after = 0.0
                try:
                    self._request_remainder(progress)
                except requests.RequestException as error:
                    reason = _describe_root_cause(error)
                    retry_after = _parse_retry_after(error.response)
                if _get_file_size(self.partial_path) > previous_size or self.size == previous_size:
                    backoff_delays = iter(RETRY_SECONDS)
                elif (backoff := next(backoff_delays, None)) is None:
                    raise _PermanentError(
                        f"{len(RETRY_SECONDS) + 1} attempts in a row failed ({reason})"
                    )
                elif retry_after > MAX_RETRY_AFTER_SECONDS:
                    raise _PermanentError(
                        f"the server asks to retry in {retry_after:.0f} s ({reason})"
                    )
                else:
                    delay = max(backoff, retry_after)
                    progress.write(f"Trying again in {delay:.0f} s: {reason}", file=sys.stderr)
                    sleep(delay)

    def _request_remainder(self, progress: tqdm) -> None:
        """Append the body of one response to `partial_path`, leaving its earlier bytes intact."""
        resume_offset = _get_file_size(self.partial_path)
        headers = {**self.headers, "Accept-Encoding": "identity"}  # ranges count the bytes as sent
        if resume_offset:
            headers["Range"] = f"bytes={resume_offset}-"
        with requests.get(
            self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
        ) as response:
            position, reported_size = _parse_content_range(response)
            size = self.size = progress.total = self.size or reported_size
            if reported_size not in (None, size):
                raise _PermanentError(
                    f"the server's file has {reported_size:,} bytes, not {size:,}"
                )
            if position > resume_offset:
                raise _PermanentError(
                    f"the server resumed at byte {position:,}, not {resume_offset:,}"
                )
            with self.partial_path.open("ab") as file:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    if position == 0 and _HTML_START.match(chunk):
                        raise _PermanentError("the server sent a web page instead of the file")
                    # A server that ignores Range resends the bytes before `resume_offset`.
                    file.write(chunk[max(resume_offset - position, 0) :])
                    position += len(chunk)
                    progress.update(position - progress.n)
                    if size is not None and position > size:
                        break
                size = self.size = max(position, resume_offset) if size is None else size
                # Without Content-Length, a short body may be an error message.
                if position > size or (position < size and reported_size is None):
                    file.truncate(resume_offset)
                    raise _PermanentError(f"the response does not have the expected {size:,} bytes")
                file.flush()
                os.fsync(file.fileno())


def _parse_retry_after(response: requests.Response | None) -> float:
    """Return the delay in seconds from Retry-After or Hugging Face's RateLimit header, or 0."""
    if response is None:
        return 0.0
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    reset = re.search(r"\br=0;\s*t=(\d+)", response.headers.get("RateLimit", ""))
    return float(reset[1]) if reset else 0.0


def _describe_root_cause(error: BaseException) -> str:
    """Return the message of the innermost exception, such as "Name or service not known"."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error)


def _parse_content_range(response: requests.Response) -> tuple[int, int | None]:
    """Return the byte offset of the body, and the file's total size if the server reports it."""
    status = response.status_code
    headers = response.headers
    if status >= 500 or status in (408, 429):
        response.raise_for_status()  # transient, so the caller retries
    if status not in (200, 206):
        error_type = _UnauthorizedError if status in (401, 403) else _PermanentError
        raise error_type(f"HTTP status {status} {response.reason}")
    if "html" in headers.get("Content-Type", "").lower():
        raise _PermanentError("the server sent a web page instead of the file")
    if status == 200:
        start = "0"
        total = headers.get("Content-Length", "")
    elif match := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("Content-Range", "")):
        start, total = match.groups()
    else:
        raise _PermanentError("the server sent status 206 without a valid Content-Range")
    return int(start), int(total) if total.isdecimal() else None


def _find_checksum_mismatch(path: Path, expected: str | None) -> str | None:
    """Return the checksum of `path` if it differs from `expected`, or else None."""
    if not expected:
        return None
    hasher = hashlib.new(expected.partition(":")[0], usedforsecurity=False)
    with (
        path.open("rb") as file,
        _create_progress_bar("checking", _get_file_size(path)) as progress,
    ):
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
            progress.update(len(chunk))
    actual = f"{hasher.name}:{hasher.hexdigest()}"
    return actual if actual != expected else None


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return 0


def _format_size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _create_progress_bar(label: str, size: int | None, initial_bytes: int = 0) -> tqdm:
    return tqdm(
        desc=label, total=size, initial=initial_bytes, unit="B", unit_scale=True, mininterval=2
    )
