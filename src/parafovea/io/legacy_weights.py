"""Read the checkpoint format of torch before 1.6 without executing pickled code.

torch reads it only with `weights_only=False`, and many published weights use it. A file is five
pickles, followed by the bytes of each storage.
"""

import os
import pickle
import struct
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import torch

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPES = {
    f"{name}Storage": dtype
    for name, dtype in {
        "Double": torch.float64,
        "Float": torch.float32,
        "Half": torch.float16,
        "BFloat16": torch.bfloat16,
        "Long": torch.int64,
        "Int": torch.int32,
        "Short": torch.int16,
        "Char": torch.int8,
        "Byte": torch.uint8,
        "Bool": torch.bool,
    }.items()
}


class _TensorView(NamedTuple):
    storage: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only plain values, with a `_TensorView` as the placeholder of each tensor."""

    def __init__(self, file: BinaryIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote some of these files
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch", _ if name in _DTYPES:
                return _DTYPES[name]
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *parts: _TensorView(*parts[:4])
            case ("torch._utils", "_rebuild_parameter") | ("torch", "Size" | "device"):
                return lambda value, *_: value
            case "collections", "OrderedDict" | "Counter":
                return OrderedDict
            case "argparse", "Namespace":
                return SimpleNamespace
        raise pickle.UnpicklingError(f"{module}.{name} is not an allowed type")

    def persistent_load(self, persistent_id: Any) -> str:
        type_name, dtype, key, _device, _length, *view_metadata = persistent_id
        if type_name != "storage" or any(view_metadata):
            raise pickle.UnpicklingError("modules and storage views are not supported")
        self.dtypes[key] = dtype
        return key


def _read_storage(file: BinaryIO, dtype: torch.dtype) -> torch.Tensor:
    size = struct.unpack("<Q", file.read(8))[0] * dtype.itemsize
    if size > os.fstat(file.fileno()).st_size - file.tell():
        raise EOFError
    data = bytearray(file.read(size))
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


def read_legacy_checkpoint(file: BinaryIO) -> Any:
    """Return the saved object. Only tensors in dicts are restored: a state dict has no others."""
    dtypes: dict[str, torch.dtype] = {}
    magic, _version, _system, checkpoint, keys = (
        _RestrictedUnpickler(file, dtypes).load() for _ in range(5)
    )
    if magic != MAGIC_NUMBER:
        raise pickle.UnpicklingError("wrong magic number")
    storages = {key: _read_storage(file, dtypes[key]) for key in keys}

    def restore_tensors(value: Any) -> Any:
        if isinstance(value, _TensorView):  # as_strided refuses a view that leaves its storage
            return storages[value.storage].as_strided(value.size, value.stride, value.offset)
        if isinstance(value, dict):
            return {key: restore_tensors(item) for key, item in value.items()}
        return value

    return restore_tensors(checkpoint)
