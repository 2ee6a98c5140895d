"""Identity folders. Names come from archives and lists, so each is made safe for every file system."""

import hashlib
import re
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.exports.parts import Dataset, Written
from facebench.sources.listing import each
from facebench.sources.tree import CLUTTER_FOLDERS, IMAGE_SUFFIXES

MAX_NAME_BYTES = 200
MAX_KEY_DEPTH = 8
UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$')
RESERVED = re.compile(
    rf"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)|({'|'.join(map(re.escape, CLUTTER_FOLDERS))})$"
)


def safe_name(name: str) -> str:
    """One part of a path, which cannot lead anywhere else, and is not hidden."""
    name = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
    if len(encoded := name.encode()) > MAX_NAME_BYTES:
        name = encoded[:150].decode(errors="ignore") + "~" + hashlib.sha256(encoded).hexdigest()[:16]
    return "_" + name if not name or RESERVED.match(name) else name


class _Distinct:
    """Names that stay apart on a file system that ignores case."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, stem: str, suffix: str = "") -> str:
        folded = unicodedata.normalize("NFC", stem + suffix).casefold()
        uses = self._uses[folded] = self._uses.get(folded, 0) + 1
        return stem + suffix if uses == 1 else self.claim(f"{stem}~{uses}", suffix)


def write_folders(dataset: Dataset, folder: Path) -> list[Written]:
    claim = _Distinct().claim
    people = [claim(safe_name(name)) for name in dataset.names.to_pylist()]
    written = []
    for part in dataset.parts:
        numbers = part.numbers[np.argsort(dataset.labels[part.numbers], kind="stable")]
        labels = dataset.labels[numbers]
        files, current = [], None
        rows = zip(
            labels.tolist(), each(dataset.rows["key"].take(numbers)), dataset.images(numbers), strict=True
        )
        for label, key, (data, suffix) in rows:
            *above, name = key.split("/")
            # An image without an identity keeps its folders, as lists of distractors name them.
            place = people[label] if label >= 0 else "/".join(map(safe_name, above[-MAX_KEY_DEPTH:]))
            place = "/".join(filter(None, (part.role if len(dataset.parts) > 1 else None, place))) or "."
            if place != current:
                (folder / place).mkdir(parents=True, exist_ok=True)
                current = place
                claim = _Distinct().claim if label >= 0 else claim
            if name.lower().endswith(IMAGE_SUFFIXES):  # kept even if the crop is a JPEG: lists use the name
                name, suffix = name[: name.rfind(".")], name[name.rfind(".") :]
            files.append(claim(f"{place}/{safe_name(name)}", suffix).removeprefix("./"))
            with open(f"{folder}/{files[-1]}", "xb") as file:  # noqa: PTH123 (hot loop)
                file.write(data)
        spelt = pa.array(people, pa.string()).take(pa.array(labels, mask=labels < 0))
        written.append(Written(numbers, files, np.zeros(len(numbers), np.int64), spelt))
    return written
