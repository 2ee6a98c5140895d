"""What `inspect` says, in the terminal and on its page."""

import textwrap
from typing import TYPE_CHECKING, Any

from rich.console import Console

from facebench.render.summaries import print_after_manifest, print_histogram, print_next

if TYPE_CHECKING:
    from facebench.inspection.inspect import Inspection

HASH_SHOWN = 12
LABEL_WIDTH = 15


def facts(result: "Inspection") -> list[tuple[str, str]]:
    """Labels and their texts. A label stands only on the first of its lines."""
    people = f"{result.identities:,}"
    if result.unlabelled:
        people += f"; {result.unlabelled:,} images have none"
    sections = {
        "Images": [f"{result.kept:,} kept of {result.images:,}"],
        "Identities": [people],
        "Dropped": [f"{count:,} {reason}" for reason, count in result.dropped.items()],
        "Roles": [
            f"{role}: {n['images']:,} images of {n['identities']:,} identities"
            for role, n in result.roles.items()
        ],
        "Imbalance": [
            f"ratio {spread.ratio:,.1f} ({spread.largest:,} to {spread.smallest:,}), Gini {spread.gini:.3f}"
            + ", of the train rows" * ("train" in result.roles)
            for spread in filter(None, [result.imbalance])
        ],
        "Alignment": [result.alignment],
        "Extra columns": [", ".join(result.extra_columns)] * bool(result.extra_columns),
        "Sources": [line for source in result.sources for line in _source(source)],
        "Lineage": [*map(_step, result.lineage), *["then edited by another program"] * result.edited],
        "Check": [_check(result)],
    }
    return [("" if at else label, text) for label, texts in sections.items() for at, text in enumerate(texts)]


def _source(source: dict[str, Any]) -> list[str]:
    counts = f", with the counts of {source['published']}" * bool(source["published"])
    return [f"{source['name']}: {source['found']}{counts}", *source["notes"]]


def _step(step: dict[str, Any]) -> str:
    words = [step["command"] or "a manifest"]
    for name, value in (step["options"] or {}).items():
        if name in ("source", "manifest"):
            words.append(value if isinstance(value, str) else " ".join(value[:3]) + " ..." * (len(value) > 3))
        elif value is not None and value is not False and name != "format":
            shown = value[:HASH_SHOWN] if name == "detector" else value
            words.append(f"--{name.replace('_', '-')}" + f" {shown}" * (value is not True))
    return f"{step['content_hash'][:HASH_SHOWN]} from {' '.join(words)}"


def _check(result: "Inspection") -> str:
    if (check := result.check) is None:
        return "not made"
    scope = (
        f"all {check.images:,} images"
        if check.images == result.kept
        else f"a sample of {check.images:,} images"
    )
    if check.unchanged == check.images:
        return f"{scope}: there and unchanged"
    return f"{scope}: there; {check.unchanged:,} are unchanged, and the rest have no digest to compare"


def print_inspection(console: Console, result: "Inspection") -> None:
    console.print(str(result.manifest), soft_wrap=True)
    for label, text in facts(result):
        for line in textwrap.wrap(text, max(20, console.width - LABEL_WIDTH), break_on_hyphens=False):
            console.print(f"{label:<{LABEL_WIDTH}}{line}", soft_wrap=True)
            label = ""
    if result.imbalance:
        console.print()
        print_histogram(console, result.imbalance.histogram)
    for note in result.notes:
        console.print(note, soft_wrap=True)
    if result.html:
        console.print(f"Wrote {result.html}" + ", which embeds faces." * bool(result.check), soft_wrap=True)
    if result.manifest.with_name("run.json").exists():
        print_next(console, "report", str(result.manifest.parent))
    else:
        print_after_manifest(console, result.manifest, result.identities, result.roles, result.alignment)
