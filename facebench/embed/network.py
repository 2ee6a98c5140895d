"""The one embedding loop, for every model that works from pixels."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.embed.cache import EmbeddingCache
from facebench.embed.model import Model
from facebench.manifest.digests import digests_of
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import ALIGNMENT
from facebench.runtime.progress import progress

SHARD_IMAGES = 2048  # the most work that an interruption loses


class Network(Model):
    alignment = ALIGNMENT
    batch_size: int
    threads: int  # batches in flight at once

    @abstractmethod
    def forward(self, crops: np.ndarray) -> np.ndarray:
        """float32 (batch, dim) from uint8 RGB (batch, 112, 112, 3). Called from several threads."""

    def embed(self, rows: pa.Table, folder: Path) -> np.ndarray:
        reader = ImageReader(rows, folder)
        # Copies of one image are embedded once, so that they tie exactly.
        encoded = digests_of(rows, folder).dictionary_encode()
        digests, image_of_row = encoded.dictionary, encoded.indices.to_numpy()
        row_of_image = np.unique(image_of_row, return_index=True)[1]
        embeddings = np.empty((0, 0), np.float32)
        done = np.zeros(len(digests), bool)

        def keep(images: np.ndarray, values: np.ndarray) -> None:
            nonlocal embeddings
            if not embeddings.size:
                embeddings = np.empty((len(digests), values.shape[1]), np.float32)
            embeddings[images], done[images] = values, True

        def embed_batch(images: np.ndarray) -> np.ndarray:
            crops = reader.crops(row_of_image[images])
            plain = self.forward(crops)
            return plain + self.forward(_mirror(crops)) if self.flip else plain

        cache = EmbeddingCache(self.fingerprint)
        for images, values in cache.lookup(digests):
            keep(images, values)
        pool = ThreadPoolExecutor(self.threads)
        try:
            with progress(f"Embedding with {self.path.name}", len(done), int(done.sum())) as advance:
                for shard in _pieces(np.flatnonzero(~done), SHARD_IMAGES):
                    batches = _pieces(shard, self.batch_size)
                    for images, values in zip(batches, pool.map(embed_batch, batches), strict=True):
                        keep(images, values)
                        advance(len(images))
                    cache.add(digests.take(shard), embeddings[shard])
        finally:
            pool.shutdown(cancel_futures=True)
        return embeddings if len(digests) == len(rows) else embeddings[image_of_row]


def _pieces(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _mirror(crops: np.ndarray) -> np.ndarray:
    return np.take(crops, np.arange(crops.shape[2])[::-1], axis=2)
