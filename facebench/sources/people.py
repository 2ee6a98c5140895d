"""Lists of identities: one name a line, or LFW's people*.txt with its counts."""

from pathlib import Path

from facebench.errors import FacebenchError
from facebench.runtime.progress import note
from facebench.sources.lists import NameIndex, read_lines


def read_people(path: Path, identities: list[str]) -> set[str]:
    """Those of `identities` that the list names. A name that the dataset lacks is an error."""
    index = NameIndex(identities)
    chosen: set[str] = set()
    lines = read_lines(path, split_on_spaces=False)
    # In LFW's lists a number alone is a head count; elsewhere it may be an identity.
    counted = any(len(line.fields[-1].split()) + len(line.fields) > 2 for line in lines)
    titles = []
    for line in lines:
        name = line.fields[0]
        if counted and len(line.fields) == 1 and name.isdecimal():
            continue
        stem, _, count = name.rpartition(" ")
        found = index.find(name) or (index.find(stem.rstrip()) if count.isdecimal() else [])
        if not found and chosen:
            raise FacebenchError(
                f"{path}, line {line.number}, names '{name}', but the source has no such identity. "
                "Correct or remove the line."
            )
        if not found:
            titles.append(name)
        chosen.update(identities[position] for position in found)
    if not chosen:
        raise FacebenchError(f"{path} names no identity of the source, which has '{identities[0]}'.")
    if titles:
        note(f"{path}: no such identity, so read as a title: {', '.join(titles[:5])}")
    return chosen
