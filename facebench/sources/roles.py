"""A source's own train, val and test images, known by the names of its shards, folders or column values."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.schema import ROLES

ROLE_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
SPLIT_COLUMNS = ("split", "partition")
ROLE_COLUMNS = ("role", *SPLIT_COLUMNS, "subset", "set")
CELEBA_PARTITIONS = {"0": "train", "1": "val", "2": "test"}


def role_in_name(name: str) -> str | None:
    """As in data/validation-00000-of-00002.parquet."""
    words = re.split(r"[^a-z]+", name.lower())
    return next((ROLE_WORDS[word] for word in reversed(words) if word in ROLE_WORDS), None)


def role_of_path(path: Path) -> str | None:
    above = path.resolve().parent.name.lower()
    return role_in_name(path.resolve().name) or (above if above in ROLES and path.is_file() else None)


def set_apart(roles: list[str | None]) -> bool:
    """Whether some images are val or test beside others: those must not train."""
    return len(set(roles)) > 1 and bool({"val", "test"} & set(roles))


def roles_of(names: pa.Array | pa.ChunkedArray, column: str = "") -> dict[str, pa.Array]:
    """The column `role`, or nothing. `column` is given if the names are its values."""
    encoded = pc.dictionary_encode(names)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    values = encoded.dictionary.to_pylist()
    by_number = column == "partition" and set(values) <= CELEBA_PARTITIONS.keys()
    roles = [CELEBA_PARTITIONS[value] if by_number else role_in_name(value) for value in values]
    if set_apart(roles) or (column and {"train", None} == set(roles)):
        return {"role": pa.array(roles, pa.string()).take(encoded.indices)}
    return {}
