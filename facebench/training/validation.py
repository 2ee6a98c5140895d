"""Scoring the backbone while it trains, by `report`'s own protocols. It changes nothing in the training."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from facebench.embed.torch_model import TorchModel
from facebench.errors import FacebenchError
from facebench.manifest.images import ImageReader
from facebench.manifest.store import Manifest, read_manifest
from facebench.protocols import ProtocolArgument, open_protocols
from facebench.protocols.base import Choices
from facebench.results.overlap import same_images
from facebench.results.shelf import Shelf
from facebench.runtime.files import PathLike
from facebench.runtime.progress import note


class Validation:
    """Everything is checked here, so that a missing benchmark fails before the first step."""

    def __init__(
        self,
        protocols: ProtocolArgument,
        on: PathLike | None,
        every: int | None,
        trained_on: Sequence[Manifest],
    ) -> None:
        self.every = every
        manifest = trained_on[0] if on is None else read_manifest(on)
        own = manifest.content_hash == trained_on[0].content_hash
        asked, shelf = (
            open_protocols(protocols or ("heldout" if own else "identities"), Choices()),
            Shelf([manifest], trained_on),
        )
        self._tests = {label: shelf.test_for(protocol) for label, protocol in asked.items()}
        for label, test in self._tests.items():
            test.manifest.require_crops(trained_on[0].alignment, "the backbone")
            rows, overlap = test.protocol.rows, test.protocol.overlap
            # A split's test rows are for the report: whoever watches them in training tunes on them.
            scored = dataclasses.replace(test.manifest, table=rows)
            if shared := same_images(scored, [(trained_on[0].kept("test"), trained_on[0])]).sum():
                raise FacebenchError(
                    f"Validating by {label} would score {shared:,} test images of {trained_on[0].path}, "
                    "whose test rows stay unseen in training. Use heldout, or give other images with "
                    "--validate-on."
                )
            for _ in ImageReader(rows, test.manifest.folder).read(np.arange(len(rows))):
                pass
            if overlap:
                note(f"{label}: {overlap:,} images that are trained on are left out of the validation.")

    def score(
        self, backbone: nn.Module, device: torch.device, stops: Sequence[int] = ()
    ) -> dict[str, float | None] | None:
        """Figures by names such as heldout/tail/rank1 and pairs/all/tar@0.001. None once there are `stops`:
        a checkpoint cannot wait for it."""

        def give_way(*_: object) -> None:
            if stops:
                raise InterruptedError

        hook = backbone.register_forward_pre_hook(give_way)
        model = TorchModel(Path("the backbone"), backbone.eval(), device)
        figures: dict[str, float | None] = {}
        try:
            for label, test in self._tests.items():
                embeddings = model.embed(test.protocol.rows, test.manifest.folder, test.protocol.default_flip)
                for part in test.protocol.score(embeddings) if np.isfinite(embeddings).all() else []:
                    name = "/".join(filter(None, (label, part.variant)))
                    for figure in part.figures:
                        far = "" if figure.far is None else f"@{figure.far:g}"
                        figures[f"{name}/{figure.group}/{figure.metric}{far}"] = figure.value
        except InterruptedError:
            return None
        finally:
            hook.remove()
            backbone.train()
        return figures
