"""Lists of images or people to leave out."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.curation.ledger import Finding, Ledger
from facebench.errors import FacebenchError
from facebench.protocols.locating import NOT_FOUND, folded, match_names
from facebench.sources.lists import read_blocks

EXCLUDED = "excluded"
COLUMNS_TRIED = 5


def exclude(ledger: Ledger, path: Path) -> None:
    """Of a list with several columns, the one that names the most is read; of equals, the first."""
    blocks = list(read_blocks(path, split_on_spaces=False))
    lines = pa.concat_arrays([block.lines for block in blocks])
    columns = [
        pa.concat_arrays([block.column(n).fill_null("") for block in blocks]) for n in range(COLUMNS_TRIED)
    ]
    # A name may hold a comma, and a space may be what parts it from its count.
    columns += [lines, pa.array([line.rpartition(" ")[0].strip() for line in lines.to_pylist()])]
    readings = [(names, *_find(ledger, names)) for names in columns if any(names.to_pylist())]
    # Counts beside the names may happen to be identities too, but they repeat.
    names, people, rows, twins = max(
        readings,
        key=lambda found: len(np.unique(found[1][found[1] >= 0])) + len(np.unique(found[2][found[2] >= 0])),
    )
    if len(doubtful := np.flatnonzero(rows != twins)):
        at = int(doubtful[0])
        raise FacebenchError(
            f"{path} names {names[at]}, which may be {ledger.key(twins[at])} or {ledger.key(rows[at])}. "
            "Write the whole key."
        )
    missing = np.flatnonzero((people < 0) & (rows < 0))
    if len(missing) == len(names):
        raise FacebenchError(
            f"{path} names no image or identity of {ledger.manifest.path}, which has '{ledger.key(0)}'."
        )
    if len(missing):
        examples = ", ".join(f"'{name}'" for name in lines.take(missing[:3]).to_pylist())
        ledger.notes.append(f"{path}: {len(missing):,} of {len(names):,} lines match nothing: {examples}.")
    spellings = folded(ledger.names).dictionary_encode().indices.to_numpy()
    exact = np.isin(np.arange(len(spellings)), people)
    loose = [at for at in np.flatnonzero(people >= 0) if names[at] != ledger.names[people[at]]]
    named = np.r_[exact | np.isin(spellings, spellings[people[loose]]), False][ledger.labels]
    named[rows[rows >= 0]] = True
    ledger.add(Finding(EXCLUDED, path.name, np.flatnonzero(named & ledger.alive), "drop"), final=True)


def _find(ledger: Ledger, names: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each name's identity, as spelt or in any case; else the last and the first image that it may be."""
    people = pc.coalesce(pc.index_in(names, ledger.names), pc.index_in(folded(names), folded(ledger.names)))
    people = people.fill_null(NOT_FOUND).to_numpy()
    rows, twins = np.full((2, len(names)), NOT_FOUND)
    # A bare word that is no identity is someone who is not here, and no file's name.
    paths = pc.or_(pc.match_substring_regex(names, r"[./\\]"), pc.is_in(names, ledger.keys))
    if len(rest := np.flatnonzero((people < 0) & paths.to_numpy(zero_copy_only=False))):
        everything = np.ones(len(ledger.keys), bool)
        rows[rest], twins[rest] = match_names(names.take(rest), ledger.keys, everything)
    return people, rows, twins
