"""The protocol's messages, with each column as `bytes`.

A packed column of fixed-width numbers is the same on the wire as the bytes of a little-endian
array, so NumPy can fill and read it with one copy. The classes are made from the compiled schema
at import, which also leaves the choice of protobuf's version to the engine.
"""

from collections.abc import Iterable, Iterator
from importlib import resources
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import ArrayLike, NDArray

Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]

_Field = descriptor_pb2.FieldDescriptorProto
_FIXED_WIDTH = {_Field.TYPE_FIXED32, _Field.TYPE_SFIXED32, _Field.TYPE_FIXED64, _Field.TYPE_FLOAT}


def _load() -> tuple[descriptor_pool.DescriptorPool, list[Any]]:
    pool = descriptor_pool.DescriptorPool()
    files = []
    compiled = resources.files("draftd").joinpath("schema.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        for field in (field for message in file.message_type for field in message.field):
            if field.label == _Field.LABEL_REPEATED and field.type in _FIXED_WIDTH:
                field.label, field.type = _Field.LABEL_OPTIONAL, _Field.TYPE_BYTES
        pool.AddSerializedFile(file.SerializeToString())
        files.append(pool.FindFileByName(file.name))
    return pool, files


def _classes(types: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for descriptor in types:
        yield descriptor.full_name, message_factory.GetMessageClass(descriptor)
        yield from _classes(descriptor.nested_types)


_POOL, _FILES = _load()
# Protobuf holds these classes only weakly, and can hand out one that the garbage collector is
# tearing down, which crashes the process. So they are all made once, and kept.
_CLASSES = dict(_classes(kind for file in _FILES for kind in file.message_types_by_name.values()))


def message(name: str) -> Any:
    return _CLASSES[f"draftd.v1.{name}"]


def integers(values: ArrayLike) -> Int32s:
    """As int32, flattened. What does not fit becomes -1, which the daemon refuses."""
    array = np.asarray(values).ravel()
    if array.dtype == np.int32:
        return array
    if array.size > 0 and array.dtype.kind not in "iu":
        raise TypeError(f"expected integers, not {array.dtype}")
    narrow = array.astype(np.int32)
    narrow[narrow != array] = -1
    return narrow


def ids(values: ArrayLike) -> Int64s:
    """As int64, flattened."""
    return np.asarray(values, np.int64).ravel()


def column(values: ArrayLike) -> bytes:
    return integers(values).tobytes()
