"""From a MODEL argument to a model. Each kind is imported only if it is used."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from facebench.embed.model import Model, ModelOptions
from facebench.embed.network import Network
from facebench.errors import FacebenchError
from facebench.runtime.model_packs import declared_model, is_pack_name, pack_folder

WEIGHT_SUFFIXES = (".pt", ".pth", ".safetensors")
# A pack's manifest describes a recogniser's input by these.
DECLARED_PREPROCESSING = {"arcface": {"mean": 127.5, "std": 127.5}, "raw": "embedded"}


def open_model(path: Path, options: ModelOptions) -> Model:
    if isinstance(model := _open(path, options), Network):
        model.origin = open_model, path, options
    return model


def _open(path: Path, options: ModelOptions) -> Model:
    suffix = path.suffix.lower() if path.is_file() else ""
    if path.name == "model.safetensors" and suffix and (path.parent / "run.json").exists():
        path = path.parent  # so that what it was trained on stays known
    if not path.exists() and is_pack_name(str(path)):
        return _open_pack(pack_folder(str(path)), options)
    if path.is_dir():
        if not (path / "run.json").exists() and _onnx_files(path):
            return _open_pack(path, options)
        from facebench.embed.torch_model import RunModel

        return RunModel(path, options)
    if suffix == ".onnx":
        return _open_onnx(path, options)
    if suffix in WEIGHT_SUFFIXES:
        from facebench.embed.torch_model import StateDictModel

        return StateDictModel(path, options)
    if suffix in (".parquet", ".pq"):
        from facebench.embed.ready import ReadyEmbeddings

        return ReadyEmbeddings(path)
    raise FacebenchError(
        f"{path} {'is not a model' if path.exists() else 'does not exist'}. Give a run folder, an .onnx "
        "or .pt file, an insightface pack such as buffalo_l, or a .parquet file of embeddings."
    )


def _onnx_files(folder: Path) -> list[Path]:
    """Some packs unpack into a further folder."""
    return sorted(folder.glob("*.onnx")) or sorted(folder.glob("*/*.onnx"))


def _open_onnx(path: Path, options: ModelOptions) -> Model:
    """The recogniser of a pack takes the input that the pack declares, however it is named."""
    from facebench.embed.onnx_model import OnnxModel

    with suppress(FacebenchError):  # the manifest beside it may be about other things
        if not options.preprocess and (declared := declared_model(path.parent, "recognition")):
            known = _declared_preprocessing(declared[1]) if declared[0].samefile(path) else None
            options = dataclasses.replace(options, preprocess=known)
    return OnnxModel(path, options)


def _declared_preprocessing(form: object) -> str | None:
    return next((name for name, known in DECLARED_PREPROCESSING.items() if known == form), None)


def _open_pack(pack: Path, options: ModelOptions) -> Model:
    from facebench.embed.onnx_model import OnnxModel

    if declared := declared_model(pack, "recognition"):
        if not (preprocess := options.preprocess or _declared_preprocessing(declared[1])):
            raise FacebenchError(
                f"The recogniser in {pack} takes the input {declared[1]}, which is not known here."
            )
        return OnnxModel(declared[0], dataclasses.replace(options, preprocess=preprocess))
    recognisers = []
    for path in _onnx_files(pack):
        try:
            recognisers.append(OnnxModel(path, options))
        except FacebenchError:
            continue
    if len(recognisers) != 1:
        found = ", ".join(model.path.name for model in recognisers) or "none"
        raise FacebenchError(
            f"{pack} must hold one face recogniser, and holds {found}. Give the .onnx file itself."
        )
    return recognisers[0]
