"""The one embedding loop, for every model that works from pixels."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facebench.embed.cache import EmbeddingCache
from facebench.embed.folded import Folded
from facebench.embed.model import PREPROCESSING, Model, ModelOptions
from facebench.errors import FacebenchError
from facebench.manifest.digests import digests_of
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import ALIGNMENT
from facebench.runtime.cluster import Needs, current_cluster
from facebench.runtime.files import hash_json
from facebench.runtime.ordering import blocks, evenly
from facebench.runtime.progress import note, progress
from facebench.scoring.vectors import unit_vectors

SHARD_IMAGES = 2048  # the most work that an interruption loses
TRIAL_IMAGES = 8
MAX_BF16_ERROR = 0.05  # of the trial images' distance from their mean embedding

Origin = tuple[Callable[[Path, ModelOptions], Any], Path, ModelOptions]


class Network(Model):
    alignment = ALIGNMENT
    foreign = False  # whether its input is what the user says, and may be wrong
    preprocess, bgr = "arcface", False
    identity: list[Any] | None = None  # changes whenever `forward` could; a model without one is not cached
    precision: str | None = "fp32"  # None, or bf16, until it has been tried
    cache_root: Path | None = None  # in place of the user's cache folder
    origin: Origin | None = None  # how another machine opens it
    on_gpu = uses_torchs_cores = False
    batch_size: int
    threads: int  # batches in flight at once
    _bf16: Callable[[np.ndarray], np.ndarray] | None = None

    @abstractmethod
    def forward(self, crops: np.ndarray) -> np.ndarray:
        """float32 (batch, dim) from uint8 RGB (batch, 112, 112, 3). Called from several threads."""

    def folded(self) -> Folded | None:
        """Its weights, if it is an IResNet on a CPU."""
        return None

    def scaled(self, crops: np.ndarray) -> np.ndarray:
        """float32 (batch, 3, 112, 112), as the model takes them."""
        mean, deviation = (v.astype(np.float32)[:, None, None] for v in PREPROCESSING[self.preprocess])
        images = (crops.transpose(0, 3, 1, 2).astype(np.float32, order="C") - mean) / deviation
        return np.ascontiguousarray(images[:, ::-1] if self.bgr else images)

    def with_preprocessing(self, name: str) -> "Network":
        other = copy.copy(self)
        other.preprocess = name
        return other

    def stamp(self) -> object:
        return self.identity

    def describe(self, flip: bool) -> dict[str, Any]:
        given = {"preprocess": self.preprocess, "bgr": self.bgr} if self.foreign else {}
        return {"model_hash": self._fingerprint(flip), "flip": flip, "precision": self.precision} | given

    def embed(self, rows: pa.Table, folder: Path, flip: bool = True) -> np.ndarray:
        reader = ImageReader(rows, folder)
        self.settle_precision(reader)
        # Copies of one image are embedded once, so that they tie exactly.
        encoded = digests_of(rows, folder).dictionary_encode()
        digests, image_of_row = encoded.dictionary, encoded.indices.to_numpy()
        row_of_image = np.unique(image_of_row, return_index=True)[1]
        embeddings = np.empty((0, 0), np.float32)
        done = np.zeros(len(digests), bool)

        def keep(images: np.ndarray, values: np.ndarray) -> None:
            nonlocal embeddings
            if not embeddings.size:
                embeddings = np.empty((len(rows), values.shape[1]), np.float32)
            embeddings[row_of_image[images]], done[images] = values, True

        cache = EmbeddingCache(self._fingerprint(flip), self.cache_root)
        for images, values in cache.lookup(digests):
            keep(images, values)
        shards = blocks(np.flatnonzero(~done), SHARD_IMAGES)
        with progress(f"Embedding with {self.path.name}", len(done), int(done.sum())) as advance:
            parts = (reader.part(row_of_image[shard]) for shard in shards)
            for shard, values in zip(
                shards, self._embed_parts(parts, len(shards), flip, advance), strict=True
            ):
                keep(shard, values)
                cache.add(digests.take(shard), values)
        copies = np.flatnonzero(row_of_image[image_of_row] != np.arange(len(rows)))
        embeddings[copies] = embeddings[row_of_image[image_of_row[copies]]]
        return embeddings

    def _embed_parts(
        self, parts: Iterator[ImageReader], count: int, flip: bool, advance: Callable[[int], None]
    ) -> Iterator[np.ndarray]:
        if not (cluster := current_cluster()) or not self.origin or count < 2:
            with self._pool() as pool:
                yield from (self._embed_part(part, flip, pool, advance) for part in parts)
            return
        opener, path, options = self.origin
        device = "cuda" if self.on_gpu else "cpu"
        options = replace(options, device=device, precision=self.precision, preprocess=self.preprocess)
        work = partial(_embed_elsewhere, (opener, path, options), self.weights_hash, flip)
        for values in cluster.fan_out(work, parts, None, Needs(gpu=self.on_gpu)):
            advance(len(values))
            yield values

    @contextmanager
    def _pool(self) -> Iterator[ThreadPoolExecutor]:
        pool = ThreadPoolExecutor(self.threads, initializer=self._start_thread)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)

    def _embed_part(
        self, part: ImageReader, flip: bool, pool: ThreadPoolExecutor, advance: Callable[[int], object]
    ) -> np.ndarray:
        def embed_batch(images: np.ndarray) -> np.ndarray:
            crops = part.crops(images)
            return self._run(crops) + self._run(_mirror(crops)) if flip else self._run(crops)

        batches = []
        for values in pool.map(embed_batch, blocks(np.arange(len(part)), self.batch_size)):
            batches.append(values)
            advance(len(values))
        return np.concatenate(batches, dtype=np.float32)

    @property
    def weights_hash(self) -> object:
        return self.identity[0] if self.identity else None

    def settle_precision(self, reader: ImageReader | None) -> None:
        """bf16 where the CPU has it and it pays, if it gives nearly fp32's embeddings on a few faces. With no
        faces, another machine has tried that."""
        if self.precision == "fp32" or self._bf16:
            return
        asked, self.precision = self.precision, "fp32"
        if (folded := self.folded()) is None:
            return
        from facebench.embed.bf16 import BATCH, Bf16Net
        from facebench.runtime.devices import cpu_has_bf16

        if not cpu_has_bf16():
            return
        agrees = False
        # A graph may look like an IResNet and still differ, in its shapes too.
        with np.errstate(all="ignore"), suppress(RuntimeError, ValueError):
            quick = Bf16Net(folded)
            agrees = reader is None or self._agrees_with(quick, reader)
        if agrees:
            self._bf16, self.precision, self.batch_size, self.threads = quick, "bf16", BATCH, quick.threads
        elif asked:
            note(f"In bf16, {self.path} gives other embeddings, so it runs in fp32.")

    def _agrees_with(self, quick: Callable[[np.ndarray], np.ndarray], reader: ImageReader) -> bool:
        crops = reader.crops(evenly(np.arange(len(reader)), TRIAL_IMAGES))
        exact, rough = unit_vectors(self.forward(crops)), unit_vectors(quick(self.scaled(crops)))
        return bool(np.linalg.norm(rough - exact) <= MAX_BF16_ERROR * np.linalg.norm(exact - exact.mean(0)))

    def _start_thread(self) -> None:
        if self._bf16 or self.uses_torchs_cores:
            from facebench.runtime.devices import take_share_of_cores

            take_share_of_cores(self.threads)

    def _run(self, crops: np.ndarray) -> np.ndarray:
        return self._bf16(self.scaled(crops)) if self._bf16 else self.forward(crops)

    def _fingerprint(self, flip: bool) -> str:
        return (
            hash_json([self.identity, self.preprocess, self.bgr, flip, self.precision])
            if self.identity
            else ""
        )


def _embed_elsewhere(origin: Origin, weights_hash: object, flip: bool, part: ImageReader) -> np.ndarray:
    model = _reopened(origin, weights_hash)
    model.settle_precision(None)
    if (model.weights_hash, model.precision) != (weights_hash, origin[2].precision):
        raise FacebenchError(
            f"A Ray worker has other weights for {origin[1]}, or cannot run it in {origin[2].precision}. "
            "Leave the file as it is meanwhile, and add --precision fp32."
        )
    model.threads = model.threads if model.on_gpu else 1
    with model._pool() as pool:
        return model._embed_part(part, flip, pool, lambda count: None)


@lru_cache(maxsize=1)
def _reopened(origin: Origin, weights_hash: object) -> Network:
    return origin[0](*origin[1:])


def _mirror(crops: np.ndarray) -> np.ndarray:
    return np.take(crops, np.arange(crops.shape[2])[::-1], axis=2)
