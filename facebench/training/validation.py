"""Scoring the backbone while it trains, by `report`'s own protocols. It changes nothing in the training."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch
from torch import nn

from facebench.embed.torch_model import TorchModel
from facebench.errors import FacebenchError
from facebench.manifest.images import ImageReader
from facebench.manifest.store import Manifest, read_manifest
from facebench.protocols import PROTOCOLS, ProtocolArgument, parse_protocols
from facebench.protocols.base import Request
from facebench.protocols.search import unit_vectors
from facebench.results.overlap import mark_trained_images, same_images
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
        manifest.require_crops(trained_on[0].alignment, "the backbone")
        own = manifest.content_hash == trained_on[0].content_hash
        asked = parse_protocols(protocols or ("heldout" if own else "identities"))
        marked = mark_trained_images(manifest, trained_on)
        self._folder = manifest.folder
        self._tests = {label: PROTOCOLS[name](Request(marked, file)) for label, (name, file) in asked.items()}
        # A split's test rows are for the report: whoever watches them in training tunes on them.
        reserved = manifest.table["key"].filter(
            same_images(manifest, [(trained_on[0].kept("test"), trained_on[0])])
        )
        for label, test in self._tests.items():
            if shared := pc.is_in(test.rows["key"], reserved).combine_chunks().true_count:
                raise FacebenchError(
                    f"Validating by {label} would score {shared:,} test images of {trained_on[0].path}, "
                    "whose test rows stay unseen in training. Use heldout, or give other images with "
                    "--validate-on."
                )
            for _ in ImageReader(test.rows, self._folder).read(np.arange(len(test.rows))):
                pass
            if test.overlap:
                note(f"{label}: {test.overlap:,} images that are trained on are left out of the validation.")

    def score(self, backbone: nn.Module, device: torch.device) -> dict[str, float | None]:
        """Figures by names such as heldout/tail/rank1 and pairs/all/tar@0.001."""
        model = TorchModel(Path("the backbone"), backbone.eval(), device, flip=True)
        figures: dict[str, float | None] = {}
        try:
            for label, test in self._tests.items():
                embeddings = model.embed(test.rows, self._folder)
                if not np.isfinite(embeddings).all():
                    continue
                for figure in test.score(unit_vectors(embeddings), test.default_fars):
                    far = "" if figure.far is None else f"@{figure.far:g}"
                    figures[f"{label}/{figure.group}/{figure.metric}{far}"] = figure.value
        finally:
            backbone.train()
        return figures
