"""insightface's verification .bin: a pickle of (images, same), read without running anything it names."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facebench.errors import FacebenchError
from facebench.manifest.schema import with_columns
from facebench.sources.listing import Copier, Listing, Reading
from facebench.sources.tree import Tree

MAX_BIN_BYTES = 4 << 30
# Lists, tuples, numbers and strings, and calls to the stand-ins below. No dicts, sets or classes.
OPCODES = {
    *(
        "PROTO",
        "FRAME",
        "STOP",
        "MARK",
        "NONE",
        "NEWTRUE",
        "NEWFALSE",
        "EMPTY_LIST",
        "LIST",
        "APPEND",
        "APPENDS",
    ),
    *("EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "INT", "BININT", "BININT1", "BININT2", "STRING"),
    *(
        "BINSTRING",
        "SHORT_BINSTRING",
        "BINBYTES",
        "SHORT_BINBYTES",
        "BINBYTES8",
        "BYTEARRAY8",
        "READONLY_BUFFER",
    ),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "GLOBAL", "STACK_GLOBAL", "REDUCE", "BUILD"),
    *("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "GET", "BINGET", "LONG_BINGET"),
}


class _Array:
    """Stands in for numpy's arrays, scalars and dtypes, and keeps only their raw bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.data = next((a for a in arguments if isinstance(a, bytes | bytearray | memoryview)), None)

    def __setstate__(self, state: Any) -> None:
        self.data = state[-1]


def _latin1(text: str, encoding: str) -> bytes:
    return text.encode("latin1")


NUMPY_NAMES = ("ndarray", "dtype", "_reconstruct", "scalar", "_frombuffer")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return _latin1
        if module.partition(".")[0] == "numpy" and name in NUMPY_NAMES:
            return _Array
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is never run")


def read_bin(path: Path) -> tuple[list[bytes], np.ndarray]:
    """The encoded images, two a pair; and whether each pair shows one person."""
    if path.stat().st_size > MAX_BIN_BYTES:
        raise FacebenchError(f"{path} is larger than the {MAX_BIN_BYTES >> 30} GiB that a .bin may be.")
    data = path.read_bytes()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            # A far memo slot or a long frame would be allocated unseen.
            limit = len(data) if opcode.name == "FRAME" else count if opcode.name.endswith("PUT") else None
            if opcode.name not in OPCODES or (limit is not None and int(argument or 0) > limit):
                raise ValueError(f"it holds more than lists of images and flags ({opcode.name})")
        images, same = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        distinct = {id(image): _raw(image) for image in {id(image): image for image in images}.values()}
        images = [distinct[id(image)] for image in images]
        if isinstance(same, _Array):
            flags = np.frombuffer(_raw(same), np.uint8).reshape(len(images) // 2, -1).max(1) > 0
        else:
            flags = np.array([flag != 0 if isinstance(flag, int) else any(_raw(flag)) for flag in same], bool)
        if not images or len(images) != 2 * len(flags):
            raise ValueError(f"it has {len(images):,} images for {len(flags):,} pairs")
    except (
        pickle.UnpicklingError,
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        EOFError,
        OverflowError,
    ) as error:
        raise FacebenchError(f"{path} is not an insightface verification file: {error!s:.160}.") from None
    return images, flags


def _raw(value: Any) -> bytes:
    data = value.data if isinstance(value, _Array) else value
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ValueError("it holds something other than encoded images and flags")
    return bytes(data)


def recognises(path: Path, head: bytes) -> bool:
    return path.suffix.lower() == ".bin"


def list_bin(tree: Tree, reading: Reading) -> Listing:
    def copy(copier: Copier) -> pa.Table:
        images, same = read_bin(tree.path)
        numbers = {image: number for number, image in enumerate(dict.fromkeys(images))}
        for image in numbers:
            copier.add(image)
        places = pa.table(copier.locations()).take([numbers[image] for image in images])
        keys = [f"{row // 2:05d}/{row % 2}" for row in range(len(images))]
        return with_columns(places, key=keys, pair=np.arange(len(images)) // 2, same=same.repeat(2))

    rows = reading.copy_once(tree.path, copy)
    return Listing(rows, f"a verification file of {len(rows) // 2:,} pairs", packed=True, unlabelled=True)
