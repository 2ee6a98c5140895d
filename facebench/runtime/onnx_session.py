"""Opening ONNX files."""

import os
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError


def open_session(path: Path, *, cuda: bool = False) -> Any:
    """A single-threaded session: for nets this small, one image a core beats all cores on one image."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    import onnxruntime

    providers = ["CPUExecutionProvider"]
    if cuda and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, "CUDAExecutionProvider")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=providers)
    except Exception as error:  # onnxruntime's errors have no narrower common base
        raise FacebenchError(f"{path} is not a usable ONNX model; fetch it again. ({error})") from None
