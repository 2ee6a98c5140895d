"""What all commands share: --json, and one way to show a result."""

import dataclasses
import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer
from rich.console import Console

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that was made otherwise.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: the best present.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Fan out over this Ray cluster: HOST:PORT, auto or local."),
]
Preprocess = Annotated[
    str | None,
    typer.Option(help="A foreign model's input: arcface, imagenet or raw. Default: as insightface."),
]
Bgr = Annotated[bool, typer.Option("--bgr", help="A foreign model takes BGR.")]
Backbone = Annotated[
    str | None, typer.Option(help="A .pt file's network; or a my_module:MyNet that runs may import.")
]
Precision = Annotated[
    str | None, typer.Option(help="fp32 or bf16. Default: bf16 for an IResNet on a CPU that has it.")
]


def emit(
    command: Callable[..., Any],
    options: dict[str, Any],
    render: Callable[[Console, Any], None],
    silent: bool = False,
) -> Any:
    """Call `command` with a CLI function's own arguments, which bear the same names, and show its result."""
    options = dict(options)
    as_json = options.pop("as_json")
    with redirect_stdout(sys.stderr):  # a library's or a plug-in's prints must not spoil the result
        result = command(**options)
    if silent:
        return result
    if as_json:
        print(json.dumps(dataclasses.asdict(result), indent=2, default=os.fspath))
    else:
        render(Console(markup=False, highlight=False, emoji=False), result)
    return result
