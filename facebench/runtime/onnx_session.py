"""Opening ONNX files."""

import os
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError


def open_session(path: Path, *, gpu: int | None = None) -> Any:
    """A single-threaded session: for nets this small, one image a core beats all cores on one image."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    import onnxruntime

    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu is not None and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        if hasattr(onnxruntime, "preload_dlls"):  # finds the CUDA libraries that came with torch
            onnxruntime.preload_dlls()
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": gpu}))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=providers)
    except Exception as error:  # onnxruntime's errors have no narrower common base
        raise FacebenchError(f"{path} is not a usable ONNX model; fetch it again. ({error})") from None
