"""Files that together are one set: knowing them by their names, and reading them side by side."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow.compute as pc

from facebench.runtime.progress import progress
from facebench.runtime.workers import fan_out
from facebench.sources.listing import Reading
from facebench.sources.roles import ROLE_WORDS
from facebench.sources.tree import Tree

# Below this, starting worker processes takes longer than the work.
MIN_BYTES_FOR_WORKERS = 400 << 20

HASH = re.compile(r"-[0-9a-f]{16,}(?=\.)")  # as Hugging Face puts after a shard's number

Result = TypeVar("Result")
Advance = Callable[[int], None]


def read_each(tree: Tree, reading: Reading, read: Callable[[Reading, Advance, Path], Result]) -> list[Result]:
    """`read` may report each member or row that it passes."""
    paths = [tree.location(file) for file in tree.files["file"].to_pylist()]
    if len(paths) == 1:
        with progress(f"Reading {paths[0].name}", None) as advance:
            return [read(reading, advance, paths[0])]
    large = pc.sum(tree.files["length"]).as_py() >= MIN_BYTES_FOR_WORKERS
    results = []
    with progress("Reading files", len(paths)) as advance:
        for result in fan_out(
            partial(read, reading, _unreported), paths, reading.workers or (None if large else 1)
        ):
            results.append(result)
            advance(1)
    return results


def _unreported(count: int) -> None:
    pass


def family(name: str) -> str:
    """What the names of one set's shards have in common."""
    return re.sub(rf"(?i)(?<![a-z])({'|'.join(ROLE_WORDS)})(?![a-z])|\d+", "", HASH.sub("", name))


def are_shards(names: list[str]) -> bool:
    """Shards are many, or count from zero, or differ only in role. set1.zip and set2.zip are two sets."""
    places = zip(*(re.findall(r"\d+", HASH.sub("", name)) for name in names), strict=False)
    counters = [number for numbers in places if len(set(numbers)) > 1 for number in numbers]
    counted = len(names) > 4 or not counters or any(number.startswith("0") for number in counters)
    return len(set(map(family, names))) == 1 and counted
