"""A run folder as a model."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from facebench import backbones
from facebench.embed.network import Network
from facebench.errors import FacebenchError
from facebench.runtime.devices import pick_device
from facebench.runtime.files import hash_file, hash_json
from facebench.runtime.plugins import is_plugin
from facebench.training.checkpoints import load_tensors
from facebench.training.run import Run


class RunModel(Network):
    """The run's last weights, always in fp32."""

    def __init__(self, path: Path, flip: bool, device: str | None, allowed_backbone: str | None) -> None:
        super().__init__(path)
        run = Run(path)
        self._record = run.record()
        if not self._record["outcome"]:
            raise FacebenchError(f"{path} has not finished training. Give its `train` command again first.")
        name, dim = self._record["config"]["backbone"], self._record["config"]["dim"]
        if is_plugin(name) and name != allowed_backbone:
            raise FacebenchError(
                f"{path} uses the backbone '{name}', and facebench never imports code that only a file "
                "names. If you trust that code, name it yourself with --backbone."
            )
        self._device = pick_device(device)
        with torch.random.fork_rng([]):
            backbone = backbones.create(name, dim)
        try:
            backbone.load_state_dict(load_tensors(run.model_file)[0])
        except RuntimeError:
            raise FacebenchError(f"The weights in {path} do not fit the backbone '{name}'.") from None
        self._backbone: nn.Module = backbone.eval().to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.flip = flip
        self.trained_on = run.manifest()
        self.alignment = self.trained_on.alignment
        self.batch_size, self.threads = (64, 2) if self._device.type == "cpu" else (256, 4)
        # The same weights may give other embeddings after a change to a user's own code.
        probe = np.arange(112 * 112 * 3).astype(np.uint8).reshape(1, 112, 112, 3)
        behaviour = self.forward(probe).tolist() if is_plugin(name) else None
        self.fingerprint = hash_json([hash_file(run.model_file), name, behaviour, flip, self._device.type])

    def forward(self, crops: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            images = backbones.to_input(torch.from_numpy(crops).to(self._device))
            return self._backbone(images).float().cpu().numpy()

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"loss": self._record["config"]["loss"]}
