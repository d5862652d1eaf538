"""How pydantic writes an array of doubles to JSON: compactly, and bit for bit."""

import zlib
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from pydantic_core import core_schema


class Packed:
    """Annotates an array field, so that pydantic stores it as its shape and its compressed bytes in base64."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        writer = core_schema.plain_serializer_function_ser_schema(_pack)
        return core_schema.no_info_plain_validator_function(_unpack, serialization=writer)


def _pack(array: Any) -> dict[str, Any]:
    doubles = np.asarray(array, dtype="<f8")
    return {
        "shape": list(doubles.shape),
        "doubles": b64encode(zlib.compress(doubles.tobytes(), zlib.Z_BEST_SPEED)).decode(),
    }


def _unpack(packed: Any) -> Any:
    return np.frombuffer(zlib.decompress(b64decode(packed["doubles"])), dtype="<f8").reshape(packed["shape"])
