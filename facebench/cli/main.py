"""The `facebench` program."""

import io
import sys
from typing import Annotated

import typer

from facebench.cli import curate, data, report, study, train
from facebench.errors import FacebenchError
from facebench.runtime.plugins import fault_in_plugin
from facebench.runtime.progress import note
from facebench.runtime.startup import end_quickly, forgo_pandas
from facebench.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for command in (
    data.prepare,
    data.inspect,
    curate.curate,
    data.split,
    train.train,
    train.losses,
    report.report,
    study.study,
    data.export,
    report.demo,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"facebench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """From a pile of face images to a table of which loss holds up under class imbalance."""


def program() -> None:
    end_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # a log may be ASCII
    words = {word.partition("=")[0] for word in sys.argv[1:]}
    if words and words.isdisjoint({"train", "study", "losses", "--backbone", "--help", "-h", "--version"}):
        forgo_pandas()
    main()


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="facebench")
    except FacebenchError as error:
        message = str(error)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        message = f"{error.strerror or error}{place}. Check the path, its permissions and the free space."
    except MemoryError:
        message = (
            "Ran out of memory. Finished work is kept: give the command again, with fewer --workers "
            "if it takes them, or on a larger machine."
        )
    except Exception as error:
        if not (fault := fault_in_plugin(error)):
            raise
        message = f"Your own code failed at {fault}"
    note(f"Error: {message}")
    sys.exit(2)
