"""NumPy views of DLPack tensors on the host. NumPy's own import refuses bfloat16."""

import ctypes
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Tensor(Protocol):
    def __dlpack__(self) -> Any: ...


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_HOST_DEVICES = (1, 3)
_TYPES = {
    (2, 32): "float32",
    (2, 16): "float16",
    (4, 16): "bfloat16",
    (0, 32): "int32",
    (1, 32): "int32",
}
_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Borrowed:
    """Keeps the capsule, and so the elements, alive for as long as an array refers to it."""

    def __init__(self, capsule: Any, tensor: _DLTensor) -> None:
        size, dimensions = tensor.bits // 8, tensor.ndim
        self.capsule = capsule
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"<u{size}",
            "data": ((tensor.data or 0) + tensor.byte_offset, False),
            "shape": tuple(tensor.shape[:dimensions]),
            "strides": tuple(size * step for step in tensor.strides[:dimensions])
            if tensor.strides
            else None,
        }


def matrix_of(source: Tensor, name: str) -> tuple[NDArray[np.unsignedinteger[Any]], str]:
    """The elements' bits, in place, and the name of their type. A vector is one row."""
    capsule = source.__dlpack__()
    tensor = _DLTensor.from_address(_get_pointer(capsule, b"dltensor"))
    if tensor.device_type not in _HOST_DEVICES:
        raise ValueError(f"{name} must be on the host")
    if (tensor.code, tensor.bits) not in _TYPES or tensor.lanes != 1:
        raise ValueError(
            f"{name} have an unsupported DLPack type: code {tensor.code}, {tensor.bits} bits"
        )
    if tensor.ndim not in (1, 2):
        raise ValueError(f"{name} have {tensor.ndim} dimensions, and must be a matrix")
    return np.atleast_2d(np.asarray(_Borrowed(capsule, tensor))), _TYPES[tensor.code, tensor.bits]
