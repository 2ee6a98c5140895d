"""The devkit's lists of probes and distractors, and the lists of their noise."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.protocols.locating import find_file, find_files, folded, last_parts, without_extension
from facebench.sources.lists import check_list, read_lines

DISTRACTORS = r"megaface_features_list\.json_\d+_"
PROBES = [rf"{name}_features_list\.json" for name in ("facescrub", "facescrub_uncropped", "fgnet")]


class Lists:
    """`path` is a folder that holds them; or one list, which is then the only one of its kind to be used."""

    def __init__(self, path: Path) -> None:
        folder = path.parent if path.is_file() else path
        is_distractors = path.is_file() and not re.search(r"(?i)facescrub|fgnet|probe", path.name)
        sizes = [path] if is_distractors else find_files(folder, DISTRACTORS + "1")
        probes = path if path.is_file() and not is_distractors else None
        for pattern in PROBES:
            probes = probes or find_file(folder, pattern)
        if not sizes or probes is None:
            raise FacebenchError(
                f"{folder} holds no "
                f"{'facescrub_features_list.json' if sizes else 'megaface_features_list.json_SIZE_1'}. "
                "Give the devkit's folder templatelists, or a folder above it."
            )
        if len({file.parent for file in sizes}) > 1:
            raise FacebenchError(
                f"{folder} holds lists of distractors in several folders. Give one of those."
            )
        self.probe_file, (self.probes, self.people) = probes, _read_list(probes, "path", "id")
        lists = {file: _read_list(file, "path")[0] for file in sizes}
        self.distractors = dict(sorted(lists.items(), key=lambda entry: -len(entry[1])))
        self.noise = {kind: find_file(folder, rf"{kind}_noises\.txt") for kind in ("facescrub", "megaface")}
        self.files = [probes, *self.distractors, *filter(None, self.noise.values())]

    def noisy(self, kind: str, names: pa.Array) -> np.ndarray:
        """Which of the names that noise list has, in any spelling. FaceScrub's has bare file names."""
        if (file := self.noise[kind]) is None:
            return np.zeros(len(names), bool)
        lines = read_lines(file, split_on_spaces=False)
        listed = pa.array([line.fields[min(1, len(line.fields) - 1)].replace("\\", "/") for line in lines])
        parts = 1 if kind == "facescrub" else 3
        listed = folded(without_extension(last_parts(listed, parts))).drop_null()
        found = pc.is_in(folded(without_extension(last_parts(names, parts))), listed)
        return np.asarray(found.to_numpy(zero_copy_only=False))


def _read_list(path: Path, *fields: str) -> list[pa.Array]:
    try:
        document = json.loads(check_list(path).read_bytes())
        columns = [pa.array(document[field]).cast(pa.string()) for field in fields]
        if any(not isinstance(document[f], list) for f in fields) or any(
            c.null_count or len(c) != len(columns[0]) for c in columns
        ):
            raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError, pa.ArrowException):
        raise FacebenchError(
            f"{path} is not a devkit list: a JSON object with a list of "
            f"{' and as long a one of '.join(fields)}."
        ) from None
    columns[0] = pc.replace_substring(columns[0], "\\", "/")
    if not len(columns[0]) or len(pc.unique(columns[0])) < len(columns[0]):
        raise FacebenchError(f"{path} must name some images, and each only once.")
    return columns
