"""A PyTorch backbone as a model: one in memory, or a run folder's."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from facebench import backbones
from facebench.embed.network import Network
from facebench.runs.backbone import trained_backbone
from facebench.runs.run import Run
from facebench.runtime.devices import pick_device
from facebench.runtime.files import hash_file, hash_json
from facebench.runtime.plugins import is_plugin


class TorchModel(Network):
    """Always in fp32. The backbone must be on `device` and in evaluation mode."""

    def __init__(self, path: Path, backbone: nn.Module, device: torch.device, flip: bool) -> None:
        super().__init__(path)
        self._backbone, self._device, self.flip = backbone, device, flip
        self.batch_size, self.threads = (64, 2) if device.type == "cpu" else (256, 4)

    def forward(self, crops: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            images = backbones.to_input(torch.from_numpy(crops).to(self._device))
            return self._backbone(images).float().cpu().numpy()


class RunModel(TorchModel):
    """The run's last weights."""

    def __init__(self, path: Path, flip: bool, device: str | None, allowed_backbone: str | None) -> None:
        run = Run(path)
        backbone, target = trained_backbone(run, allowed_backbone), pick_device(device)
        super().__init__(path, backbone.to(target, memory_format=torch.channels_last), target, flip)  # type: ignore[call-overload]
        self._config = run.record()["config"]
        if not run.record()["training_known"]:
            self.caveats = [
                f"{path} started from weights whose training images are not known, and may be in this test."
            ]
        self.trained_on = run.manifests()
        self.alignment = self.trained_on[0].alignment
        # The same weights may give other embeddings after a change to a user's own code.
        name, probe = (
            self._config["backbone"],
            np.arange(112 * 112 * 3).astype(np.uint8).reshape(1, 112, 112, 3),
        )
        behaviour = self.forward(probe).tolist() if is_plugin(name) else None
        self.fingerprint = hash_json([hash_file(run.model_file), name, behaviour, flip, target.type])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"loss": self._config["loss"]}
