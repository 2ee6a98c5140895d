"""What `losses` shows."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from facebench.render.summaries import print_next

if TYPE_CHECKING:
    from facebench.losses.catalogue import Catalogue


def print_losses(console: Console, result: "Catalogue") -> None:
    table = Table("loss", "kind", "what it does, and its options", box=None, pad_edge=False)
    for column in table.columns[:2]:
        column.no_wrap = True
    for loss in result.losses:
        options = "  ".join(f"{name}={_as_typed(value)}" for name, value in loss["options"].items())
        table.add_row(loss["name"], loss["kind"], f"{loss['summary']}\n{options}".strip() + "\n")
    console.print(table)
    console.print(
        "Set an option with `train --loss-option NAME=VALUE`. Cosine and linear losses also take "
        "--reweight and --sample-rate; cosine ones take --broadface."
    )
    print_next(
        console, "train", "SPLIT", "--loss", result.losses[0]["name"] if len(result.losses) == 1 else "NAME"
    )


def _as_typed(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
