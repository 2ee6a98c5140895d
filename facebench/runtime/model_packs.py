"""insightface's packs of models: by name, fetched if need be, and what their manifests declare."""

import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from facebench.errors import FacebenchError
from facebench.runtime.progress import note

INSIGHTFACE_ROOT = "~/.insightface"
PUBLISHED = ("antelopev2", "buffalo_l", "buffalo_m", "buffalo_s", "buffalo_sc", "raccoon_l", "raccoon_s")


def is_pack_name(name: str) -> bool:
    """Only published and installed ones, so that a mistyped path starts no download."""
    return name in PUBLISHED or (Path(name).name == name and _place(name).is_dir())


def _place(name: str) -> Path:
    return Path(INSIGHTFACE_ROOT, "models", name).expanduser()


def _import_opencv() -> None:
    """Before insightface does, whose failure would name no remedy."""
    import_module("facebench.runtime.opencv")


def pack_folder(name: str, remedy: str = "give a pack folder or an ONNX file") -> Path:
    if _place(name).is_dir():
        return _place(name)
    _import_opencv()
    note(f"Fetching insightface's pack {name}. Its weights are for non-commercial research only.")
    _place(name).parent.mkdir(parents=True, exist_ok=True)
    # Aside, because insightface unpacks in place, and takes a half-unpacked folder for a whole one.
    with TemporaryDirectory(prefix=".", dir=_place(name).parent) as scratch:
        try:
            from insightface.utils import ensure_available

            with redirect_stdout(sys.stderr):
                ensure_available("models", name, root=scratch)
        except Exception as error:  # network, zip and import errors, and insightface's plain RuntimeError
            raise FacebenchError(
                f"Cannot fetch insightface's pack '{name}' ({type(error).__name__}). Check the name and the "
                f"network, or {remedy}."
            ) from error
        if not _place(name).is_dir():  # another process may have been quicker
            Path(scratch, "models", name).rename(_place(name))
    return _place(name)


def declared_model(pack: Path, task: str) -> tuple[Path, Any] | None:
    """Newer packs name each task's model, and its input scaling, in a manifest."""
    if not (pack / "manifest.json").is_file():
        return None
    _import_opencv()
    from insightface.model_zoo.package_manifest import has_model_package_manifest, load_model_package

    try:
        if not has_model_package_manifest(pack):
            return None
        model = load_model_package(pack).verify_task(task)
    except (ValueError, TypeError, RuntimeError, FileNotFoundError) as error:
        raise FacebenchError(f"{pack / 'manifest.json'} names no usable model for {task}: {error}.") from None
    return Path(model.path), model.metadata["preprocessing"]
