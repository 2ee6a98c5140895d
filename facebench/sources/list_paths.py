"""From the paths in a list to the files that they mean."""

import os
import posixpath
import re
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.runtime.files import relative_path
from facebench.runtime.ordering import evenly
from facebench.runtime.progress import progress
from facebench.sources.folders import shared_folders
from facebench.sources.listing import MODIFIED, each
from facebench.sources.tree import is_clutter, size_and_time

PATHS_TRIED = 50
MAX_FOLDERS_TRIED = 100


def find_root(path: Path, names: pa.ChunkedArray, given: Path | None) -> tuple[Path, pa.ChunkedArray]:
    """The folder that the paths start from; and the paths, less any folders from another machine."""
    if given is not None and not given.is_dir():
        raise FacebenchError(f"--root {given} is not a folder.")
    sample = names.take(evenly(np.arange(len(names)), PATHS_TRIED)).to_pylist()
    shared = shared_folders(names)
    cuts = [0, *(at + 1 for at, letter in enumerate(shared) if letter == "/")]

    foreign = re.match(r"/|[A-Za-z]:/", shared)

    def holds(root: Path, cut: int) -> bool:
        # test/ann/1.jpg must never be found as train/ann/1.jpg.
        same_name = f"/{shared[:cut]}".endswith(f"/{root.resolve().name}/")
        if cut > 1 and not (given or same_name or (foreign and root == path.parent)):
            return False
        return any(os.path.isfile(root / name[cut:]) for name in sample)  # noqa: PTH113 (never raises)

    if given is None and shared.startswith("/") and holds(Path("/"), 1):
        above = posixpath.dirname(shared[:-1])  # so that a lone person's folder stays in the keys
        cut = len(shared) if any("/" in name[len(shared) :] for name in sample) else len(above) + 1
        return Path(shared[:cut]), pc.utf8_slice_codeunits(names, cut)
    beside = [p for p in sorted(path.parent.iterdir()) if p.is_dir() and not is_clutter(p.name)]
    for roots in [[given]] if given else [[path.parent], beside[:MAX_FOLDERS_TRIED]]:
        for cut in cuts[shared.startswith("/") :]:
            if len(found := [root for root in roots if holds(root, cut)]) > 1:
                raise FacebenchError(
                    f"The images of {path} are in both {found[0]} and {found[1]}. Choose with --root."
                )
            if found:
                return found[0], pc.utf8_slice_codeunits(names, cut)
    raise FacebenchError(
        f"The images that {path} names, such as {sample[0]}, are not in {given or path.parent}. "
        "Give --root the folder that its paths start from."
    )


def locate(root: Path, names: pa.ChunkedArray, folder: Path) -> pa.Table:
    """MODIFIED is -1 for a file that is not there."""
    stamps = np.empty((len(names), 2), np.int64)
    spelt: dict[int, str] = {}
    with progress("Finding images", len(names)) as advance:
        for row, name in enumerate(each(names)):
            place = os.path.join(root, name)  # noqa: PTH118 (hot loop)
            stamp = size_and_time(place)
            if not stamp[0] and not name.isascii():  # macOS stores é as two characters, and others as one
                forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
                spelt[row] = next((form for form in forms if size_and_time(str(root / form))[0]), name)
                stamp = size_and_time(str(root / spelt[row]))
            stamps[row] = stamp if stamp[0] or os.path.lexists(place) else (0, -1)
            if row % 4096 == 4095:
                advance(4096)
    if spelt:
        changed = pa.array(np.isin(np.arange(len(names)), list(spelt)))
        names = pa.chunked_array(
            [pc.replace_with_mask(names.combine_chunks(), changed, pa.array(spelt.values()))]
        )
    leads = pc.if_else(
        pc.starts_with(names, "/"), relative_path(Path("/"), folder), relative_path(root, folder)
    )
    files = pc.binary_join_element_wise(leads, pc.utf8_ltrim(names, "/"), "/")
    offsets = np.zeros(len(names), np.int64)
    return pa.table(
        {"name": names, "file": files, "offset": offsets, "length": stamps[:, 0], MODIFIED: stamps[:, 1]}
    )
