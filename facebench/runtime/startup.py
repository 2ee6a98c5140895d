"""What a process that is all ours can leave out at its start and at its end."""

import atexit
import gc
import sys


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def forgo_pandas() -> None:
    """pyarrow looks for pandas once, and importing that is a third of a small command. Afterwards pyarrow
    knows no data frames, so this is not for a process that runs users' code."""
    import pyarrow

    sys.meta_path.insert(0, refusal := _NoPandas())
    pyarrow.array([0])
    sys.meta_path.remove(refusal)


def end_quickly() -> None:
    """Python's last search for garbage takes half a second once torch is loaded."""

    def skip_it() -> None:
        # nanobind, on which Triton and ONNX are built, would print all that is left as leaks.
        if not any(kind.__module__ == "nanobind" for kind in type.__subclasses__(type)):
            gc.freeze()

    atexit.register(skip_it)
