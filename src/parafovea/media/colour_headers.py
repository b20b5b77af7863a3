"""Colour metadata that Pillow does not expose. The Snakefile imports this module."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
JP2_SIGNATURE = b"\0\0\0\x0cjP  \r\n\x87\n"
JP2_ICC_METHODS = (b"\2", b"\3")  # the METH field of a colr box: restricted ICC, any ICC
REINTERPRETED_TAG = "+colour"  # marks a revision or fingerprint that covers a reinterpreted file


class Cicp(NamedTuple):
    """The fields of PNG's cICP chunk, as ITU-T H.273 code points."""

    primaries: int
    transfer: int
    matrix: int
    is_full_range: int


def has_signature(file: BinaryIO, signature: bytes) -> bool:
    file.seek(0)
    return file.read(len(signature)) == signature


def find_png_chunk(file: BinaryIO, chunk_type: bytes) -> int | None:
    """Seek to the data of a chunk that precedes IDAT, and return its length."""
    if not has_signature(file, PNG_SIGNATURE):
        return None
    while len(header := file.read(8)) == 8 and header[4:] != b"IDAT":
        length = int.from_bytes(header[:4])
        if header[4:] == chunk_type:
            return length
        file.seek(length + 4, 1)  # the CRC follows the data
    return None


def read_cicp(file: BinaryIO) -> Cicp | None:
    data = file.read(4) if find_png_chunk(file, b"cICP") == 4 else b""
    return Cicp(*data) if len(data) == 4 else None


def _iterate_jp2_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield the type and data length of each box before the codestream, entering jp2h."""
    while len(header := file.read(8)) == 8:
        length, box_type = struct.unpack(">I4s", header)
        length = int.from_bytes(file.read(8)) - 16 if length == 1 else length - 8
        if box_type == b"jp2c" or not 0 <= length < 2**32:
            return
        if box_type != b"jp2h":
            end = file.tell() + length
            yield box_type, length
            file.seek(end)


def read_jp2_profile(file: BinaryIO) -> bytes | None:
    """Return the ICC profile of the first colr box, which is the one that JP2 readers use."""
    if has_signature(file, JP2_SIGNATURE):
        for box_type, length in _iterate_jp2_boxes(file):
            if box_type == b"colr":
                data = file.read(length)
                return data[3:] if data[:1] in JP2_ICC_METHODS else None
    return None


def is_reinterpreted(path: Path) -> bool:
    """Return whether formats 1 and 2 ignored colour metadata that this file has."""
    with suppress(OSError), path.open("rb") as file:  # decoding reports unreadable files
        if cicp := read_cicp(file):
            return not cicp.is_full_range or find_png_chunk(file, b"iCCP") is not None
        return read_jp2_profile(file) is not None
    return False
