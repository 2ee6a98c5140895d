"""Lists of images or people to leave out."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.curation.ledger import Finding, Ledger
from facebench.errors import FacebenchError
from facebench.protocols.locating import NOT_FOUND, folded, match_names
from facebench.sources.lists import read_blocks
from facebench.sources.pair_tables import MAX_TITLE_LINES

EXCLUDED = "excluded"
MAX_COLUMNS = 12
# Where a list has both, the image is what is meant.
HEADINGS = (r"key|path|file|file_?(name|path)|image|image_?path", r"identity|person|name|label|subject")


class Column(NamedTuple):
    names: pa.Array
    people: np.ndarray  # for each name, whether it is an identity
    members: np.ndarray  # for each row of the manifest, whether its identity is named
    rows: np.ndarray  # for each name, the last image that it may be
    twins: np.ndarray  # and the first

    @property
    def matched(self) -> np.ndarray:
        return np.asarray(self.people | (self.rows != NOT_FOUND))


def exclude(ledger: Ledger, path: Path) -> None:
    # Spaces part the columns only if no name is found with them in it.
    if (column := _choose(ledger, path, False) or _choose(ledger, path, True)) is None:
        raise FacebenchError(
            f"{path} names no image or identity of {ledger.manifest.path}, which has the key "
            f"'{ledger.key(0)}' of the identity '{ledger.table['identity'][0]}'."
        )
    names, _, named, rows, twins = column
    if len(doubtful := np.flatnonzero(rows != twins)):
        at = int(doubtful[0])
        raise FacebenchError(
            f"{path} names {names[at]}, which may be {ledger.key(twins[at])} or {ledger.key(rows[at])}. "
            "Write the whole key."
        )
    if len(missing := np.flatnonzero(~column.matched)):
        examples = ", ".join(f"'{name}'" for name in names.take(missing[:3]).to_pylist())
        ledger.notes.append(f"{path}: {len(missing):,} of {len(names):,} lines match nothing: {examples}.")
    named[rows := rows[rows != NOT_FOUND]] = True
    # An image's exact copies go with it, but under another identity one may be rightly labelled.
    digests = ledger.table["digest"].combine_chunks()
    images = (
        pc.index_in(digests, digests.take(rows), skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)
    )
    labelled = images * (len(ledger.names) + 1) + ledger.labels
    named |= (images >= 0) & np.isin(labelled, labelled[rows])
    ledger.add(Finding(EXCLUDED, path.name, np.flatnonzero(named & ledger.alive), "drop"), final=True)


def _choose(ledger: Ledger, path: Path, spaced: bool) -> Column | None:
    """The column under a known heading; or else the only one that names anything."""
    blocks = list(read_blocks(path, split_on_spaces=spaced))

    def cells(place: int) -> pa.Array:
        return pa.concat_arrays([block.column(place).fill_null("") for block in blocks])

    for heading in HEADINGS:
        for start, line in enumerate(blocks[0].cells[:MAX_TITLE_LINES].to_pylist(), 1):
            for place, cell in enumerate(line):
                if re.fullmatch(heading, cell, re.IGNORECASE) and cell not in ledger.names.to_pylist():
                    return (
                        column if (column := _look_up(ledger, cells(place)[start:])).matched.any() else None
                    )
    whole = pa.concat_arrays([block.lines for block in blocks])  # a name may hold a comma
    if (column := _look_up(ledger, whole)).matched.all():
        return column
    columns = [cells(place) for place in range(MAX_COLUMNS)]
    # Numbers after the first column are counts or scores, though they may happen to be identities too.
    words = [names for names in columns[1:] if pc.match_substring_regex(names, r"[^\d.,+-]").true_count]
    found = [column for names in (columns[0], *words) if (column := _look_up(ledger, names)).matched.any()]
    if len(found) > 1:
        raise FacebenchError(
            f"More than one column of {path} names images or identities. Head the one that you mean with "
            "`key` or `identity`, or give one name a line."
        )
    return found[0] if found else None


def _look_up(ledger: Ledger, names: pa.Array) -> Column:
    names = pc.utf8_rtrim(names, "/\\")
    people, members = np.zeros(len(names), bool), np.zeros(len(ledger.keys), bool)
    for spelling in (lambda text: text, folded):
        wanted = spelling(names).filter(pa.array(~people))
        for name in {"identity", "merged_from"} & set(ledger.table.column_names):
            encoded = ledger.table[name].cast(pa.string()).combine_chunks().dictionary_encode()
            known = spelling(encoded.dictionary)
            members |= pc.is_in(known, wanted).take(encoded.indices).fill_null(False).to_numpy(False)
            people |= pc.is_in(spelling(names), known).to_numpy(False)
    rows, twins = np.full((2, len(names)), NOT_FOUND)
    # A bare word that is no identity is someone who is not here, and no file's name.
    paths = pc.or_(pc.match_substring_regex(names, r"[./\\]"), pc.is_in(names, ledger.keys))
    if len(rest := np.flatnonzero(~people & paths.to_numpy(False))):
        rows[rest], twins[rest] = match_names(names.take(rest), ledger.keys, np.ones(len(ledger.keys), bool))
    return Column(names, people, members, rows, twins)
