"""From --detector to an ONNX file, and from that to a detector."""

import os
import re
from pathlib import Path

from facebench.align import yunet
from facebench.align.detector import Detector
from facebench.align.scrfd import INPUT_MEAN, INPUT_STD, LAYOUTS, Scrfd
from facebench.errors import FacebenchError
from facebench.runtime.files import PathLike
from facebench.runtime.model_packs import declared_model, pack_folder
from facebench.runtime.onnx_session import open_session

DEFAULT_PACK = "buffalo_l"


def open_detector(path: Path) -> Detector:
    session = open_session(path)
    outputs = [output.name for output in session.get_outputs()]
    if len(session.get_inputs()[0].shape) == 4:
        if set(outputs) == set(yunet.OUTPUTS):
            return yunet.Yunet(session, yunet.OUTPUTS)
        if len(outputs) in LAYOUTS:
            return Scrfd(session, outputs)
    raise FacebenchError(
        f"{path} is not an SCRFD detector with landmarks, nor YuNet of 2023 or later: it has {len(outputs)} "
        "outputs, not 9, 15 or 12. Give --detector an insightface pack, or a detector's ONNX file."
    )


def locate_detector(detector: PathLike | None) -> Path:
    """An ONNX file as it is; the detector in a pack folder; or that of a named pack, fetched if need be."""
    name = os.fspath(detector or os.environ.get("FACEBENCH_DETECTOR") or DEFAULT_PACK)
    path = Path(name).expanduser()
    if path.is_file():
        open_detector(path)
        return path
    if path.is_dir():
        return _detector_in(path)
    if not re.fullmatch(r"[\w-]+", name):
        raise FacebenchError(
            f"The detector {name} does not exist. Give an ONNX file, a pack folder or a pack name."
        )
    if name.lower() == "yunet":
        raise FacebenchError(
            "Give --detector YuNet's ONNX file, from face_detection_yunet in OpenCV's model zoo."
        )
    remedy = "give --detector a pack folder or an ONNX file; or use --landmarks or --aligned"
    return _detector_in(pack_folder(name, remedy))


def _detector_in(pack: Path) -> Path:
    if declared := declared_model(pack, "detection"):
        if declared[1] != {"mean": INPUT_MEAN, "std": INPUT_STD}:
            raise FacebenchError(
                f"The detector in {pack} does not take SCRFD's input scaling. Use another pack."
            )
        open_detector(declared[0])
        return declared[0]
    # Likely names first: the pack's other models take seconds to open.
    for path in sorted(pack.rglob("*.onnx"), key=lambda p: (not p.name.startswith(("det", "scrfd")), p)):
        try:
            open_detector(path)
        except FacebenchError:
            continue
        return path
    raise FacebenchError(f"{pack} holds no SCRFD detector with landmarks. Give --detector another pack.")
