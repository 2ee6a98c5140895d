"""Pair lists whose header names the label column, so that others may stand beside it in any order."""

import re
from pathlib import Path
from typing import NamedTuple

from facebench.errors import FacebenchError
from facebench.sources.lists import Line, bad_line, read_blocks

LABELS = dict.fromkeys(("1", "1.0", "+1", "true", "yes", "same", "genuine"), True)
LABELS |= dict.fromkeys(("0", "0.0", "-1", "false", "no", "different", "impostor"), False)
LABEL_COLUMN = r"(is_?)?(same(_?person)?|match|genuine)|label|target"
FOLD_COLUMN = r"fold(_?(id|number))?"
IMAGE_COLUMN = r".*(im(g|age)|file|path|key|face|left|right|first|second).*"
NUMBERING_COLUMN = r"|unnamed.*|index|id|pair(_?(id|number))?"
MAX_TITLE_LINES = 5


class PairTable(NamedTuple):
    lines: list[Line]  # each as key, key and label
    folds: list[str] | None


def read_pair_table(path: Path) -> PairTable | None:
    """None if there is no such header."""
    blocks = list(read_blocks(path))
    rows = [Line(*row) for b in blocks for row in zip(b.numbers.tolist(), b.cells.to_pylist(), strict=True)]
    for start, header in enumerate(rows[:MAX_TITLE_LINES], 1):
        names = [name.lower().replace(" ", "_") for name in header.fields]
        labels = _named(names, LABEL_COLUMN)
        if len(labels) == 1 and len(names) >= 3 and not _heads_nothing(names, rows[start:], labels[0]):
            break
    else:
        return None
    folds, images = _named(names, FOLD_COLUMN), _named(names, IMAGE_COLUMN)
    if len(images) != 2:
        images = sorted(set(range(len(names))) - {*labels, *folds, *_named(names, NUMBERING_COLUMN)})
    if len(images) != 2 or len(folds) > 1:
        raise FacebenchError(
            f"{path}, line {header.number}, does not tell which columns name the two images and the fold. "
            "Keep only image1, image2, label and, if there is one, fold."
        )
    lines = []
    for number, cells in rows[start:]:
        fields = [cells[place] for place in (*images, *labels, *folds) if place < len(cells)]
        if sum(map(bool, fields)) < 3 + len(folds) or fields[2].lower() not in LABELS:
            raise bad_line(path, Line(number, cells), f"two images, 1 or 0{', and a fold' * len(folds)}")
        lines.append(Line(number, fields))
    return PairTable(lines, [line.fields.pop() for line in lines] if folds else None)


def _named(names: list[str], pattern: str) -> list[int]:
    return [place for place, name in enumerate(names) if re.fullmatch(pattern, name)]


def _heads_nothing(names: list[str], later: list[Line], label: int) -> bool:
    """`same` may be the first pair's label; and a title's words have no labels under them."""
    labels = {fields[label].lower() for _, fields in later if label < len(fields)}
    return names[label] in labels or not labels & LABELS.keys()
