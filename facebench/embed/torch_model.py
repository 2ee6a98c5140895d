"""A PyTorch backbone as a model: one in memory, a run folder's, or a state dict's."""

import copy
from collections.abc import Sequence
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from facebench import backbones
from facebench.backbones.iresnet import IResNet
from facebench.embed.folded import Folded, fold_module
from facebench.embed.model import ModelOptions
from facebench.embed.network import Network
from facebench.errors import FacebenchError
from facebench.manifest.schema import CROP_SIZE
from facebench.manifest.store import Manifest
from facebench.runs.backbone import trained_backbone
from facebench.runs.run import Run
from facebench.runs.weights import load_weights, read_weights
from facebench.runtime.devices import every_one_of, is_out_of_memory, pick_device, thread_count
from facebench.runtime.files import hash_file
from facebench.runtime.plugins import is_plugin


class TorchModel(Network):
    """The backbone must be on `device` and in evaluation mode."""

    def __init__(
        self, path: Path, backbone: nn.Module, device: torch.device, more: Sequence[torch.device] = ()
    ) -> None:
        """Each of `more` devices gets a copy, and batches go to them all in turn."""
        super().__init__(path)
        self._backbone, self._device, self.on_gpu = backbone, device, device.type == "cuda"
        self._turns = cycle(
            [(backbone, device), *((copy.deepcopy(backbone).to(each), each) for each in more)]
        )
        self.batch_size, self.threads = (
            (64, thread_count()) if device.type == "cpu" else (256, 4 * (1 + len(more)))
        )
        self.uses_torchs_cores = device.type == "cpu"

    def forward(self, crops: np.ndarray) -> np.ndarray:
        backbone, device = next(self._turns)
        try:
            with torch.inference_mode():
                if self.preprocess == "arcface" and not self.bgr:
                    images = backbones.to_input(torch.from_numpy(crops).to(device))
                else:
                    images = torch.from_numpy(self.scaled(crops)).to(
                        device, memory_format=torch.channels_last
                    )
                return backbone(images).float().cpu().numpy()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if len(crops) == 1:
            raise FacebenchError(
                f"{device} ran out of memory for {self.path}. Free it, or choose another --device."
            )
        return np.concatenate([self.forward(half) for half in np.array_split(crops, 2)])

    def folded(self) -> Folded | None:
        return (
            fold_module(self._backbone)
            if type(self._backbone) is IResNet and self._device.type == "cpu"
            else None
        )


class _StoredModel(TorchModel):
    def __init__(self, path: Path, file: Path, name: str, backbone: nn.Module, options: ModelOptions) -> None:
        device, *more = every_one_of(pick_device(options.device))
        super().__init__(path, backbone.eval().to(device, memory_format=torch.channels_last), device, more)  # type: ignore[call-overload]
        self.precision = options.precision
        # The same weights may give other embeddings after a change to a user's own code.
        probe = np.arange(CROP_SIZE**2 * 3).astype(np.uint8).reshape(1, CROP_SIZE, CROP_SIZE, 3)
        self.identity = [
            hash_file(file),
            name,
            self.forward(probe).tolist() if is_plugin(name) else None,
            device.type,
        ]


class RunModel(_StoredModel):
    """The run's last weights."""

    def __init__(self, path: Path, options: ModelOptions) -> None:
        run = Run(path)
        backbone, self._config = trained_backbone(run, options.backbone), run.record()["config"]
        super().__init__(path, run.model_file, self._config["backbone"], backbone, options)
        if not run.record()["training_known"]:
            self.caveats = [
                f"{path} started from weights whose training images are not known, and may be in this test."
            ]

    # Not before they are wanted: a worker that only embeds has no use for millions of rows.
    @cached_property
    def trained_on(self) -> Sequence[Manifest]:  # type: ignore[override]
        return Run(self.path).manifests()

    @cached_property
    def alignment(self) -> str:  # type: ignore[override]
        return self.trained_on[0].alignment

    def describe(self, flip: bool) -> dict[str, Any]:
        return super().describe(flip) | {"loss": self._config["loss"]}


class StateDictModel(_StoredModel):
    foreign = True

    def __init__(self, path: Path, options: ModelOptions) -> None:
        weights = read_weights(path)
        known = backbones.recognise(weights)
        lengths = [len(tensor) for tensor in weights.values() if tensor.ndim]
        if not (name := known.get("backbone") or options.backbone) or not lengths:
            raise FacebenchError(
                f"{path} is not the state dict of an IResNet-18, 34, 50 or 100. "
                "Name its network with --backbone."
            )
        with torch.random.fork_rng([]):
            backbone = backbones.create(str(name), int(known.get("dim", lengths[-1])))
        load_weights(backbone, str(name), weights, path)
        super().__init__(path, path, str(name), backbone, options)
        self.preprocess, self.bgr = options.preprocess or "arcface", options.bgr
