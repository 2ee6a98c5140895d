"""A study's images: each source is prepared once, and each split made once."""

import dataclasses
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from facebench.align.prepare import prepare
from facebench.errors import FacebenchError
from facebench.manifest.hashing import hash_extras
from facebench.manifest.images import BadImageError, ImageReader, decode
from facebench.manifest.schema import CROP_SIZE
from facebench.manifest.store import read_manifest
from facebench.runtime.files import hash_json, relative_path
from facebench.runtime.model_packs import is_pack_name
from facebench.sources.survey import is_manifest
from facebench.splits.split import split
from facebench.studies.reading import as_list, as_table, checked, expanded, find_path, option_kinds

PREPARE_OPTIONS = option_kinds(prepare, without=["overwrite", "ray"])
PATH_OPTIONS = ("detector", "landmarks", "only", "root")
LISTING_OPTIONS = ("format", "only", "identity_depth", "label_column", "root", "ignore_roles")


@dataclass(frozen=True)
class Source:
    """A manifest, or what `prepare` makes one from."""

    paths: list[Path]
    options: dict[str, Any]

    @property
    def name(self) -> str:
        """A folder that is called `images` says little without its parent."""
        paths = (path.absolute() for path in self.paths)
        return " + ".join(f"{p.parent.name}/" * (p.name.lower() == "images") + p.name for p in paths)

    @classmethod
    def read(cls, value: Any, base: Path) -> "Source":
        table = as_table(
            value if isinstance(value, dict) else {"source": value}, ["source", *PREPARE_OPTIONS]
        )
        if "source" not in table:
            raise FacebenchError('Name the images: source = "FOLDER_OR_MANIFEST".')
        paths = [find_path(text, base) for text in as_list(table.pop("source"))]
        for name, given in table.items():
            if name == "detector" and is_pack_name(pack := expanded(given)) and not (base / pack).exists():
                table[name] = pack
            elif name in PATH_OPTIONS:
                table[name] = find_path(given, base)
            else:
                checked(name, str(given) if name == "label_column" else given, PREPARE_OPTIONS[name])
        return cls(paths, table)


@dataclass(frozen=True)
class Data:
    """What a plan needs to know of a manifest. There may be many of millions of rows, so none is held."""

    path: Path
    content_hash: str
    extras_hash: str | None
    identities: int  # that it trains
    images: dict[str, int]  # kept, train, val and test

    @classmethod
    def of(cls, path: Path) -> "Data":
        manifest = read_manifest(path)
        kept = manifest.kept()
        images = {"kept": len(kept)} | {role: len(manifest.kept(role)) for role in ("val", "test")}
        labelled = kept["identity"].null_count < len(kept)
        people = manifest.training_rows()["identity"] if labelled else kept["identity"][:0]
        return cls(
            path,
            manifest.content_hash,
            hash_extras(manifest.table),
            pc.count_distinct(people).as_py(),
            images | {"train": len(people)},
        )


def _holds_crops(data: Data) -> bool:
    manifest = read_manifest(data.path)
    try:
        (first,) = ImageReader(manifest.kept()[:1], manifest.folder).read(np.arange(1))
        return decode(first).size == (CROP_SIZE, CROP_SIZE)
    except BadImageError:
        return False


class Store:
    """With a `scratch` folder, nothing is written to the study's. What is missing there is only listed, not
    aligned, which is enough to size it."""

    def __init__(self, folder: Path, scratch: Path | None) -> None:
        self._folder, self._scratch = folder, scratch
        self._made: dict[Path, Data] = {}
        self.only_listed = False
        self.images_to_align = 0

    def manifest(self, source: Source) -> Data:
        first, options = source.paths[0], source.options
        if len(source.paths) == 1 and not options and first.is_file() and is_manifest(first):
            return self._made.get(first) or self._made.setdefault(first, Data.of(first))
        given = [*source.paths, *(value for name, value in sorted(options.items()) if name != "workers")]
        given = [relative_path(each, self._folder) if isinstance(each, Path) else each for each in given]
        stamp = hash_json([given, sorted(options.keys() - {"workers"})])[:8]
        path = self._folder / "data" / f"{first.resolve().stem[:60]}-{stamp}.parquet"
        if path in self._made:
            return self._made[path]
        if self._scratch is None:
            data = Data.of(prepare(source.paths, path, overwrite=True, **options).manifest)
        elif path.exists():
            data = Data.of(path)
        else:
            listing = {name: options[name] for name in LISTING_OPTIONS if name in options}
            data = Data.of(
                prepare(source.paths, self._scratch / path.name, alignment="none", **listing).manifest
            )
            self.only_listed = True
            self.images_to_align += data.images["kept"] * (options.get("realign") or not _holds_crops(data))
        return self._made.setdefault(path, data)

    def split(self, whole: Data, fraction: Fraction, options: dict[str, Any]) -> Data:
        stamp = hash_json([whole.content_hash, options | {"seed": None}])[:8]
        name = f"uniform-{str(fraction).replace('/', '-')}-seed-{options['seed']}-{stamp}.parquet"
        path = self._folder / "splits" / name
        if path in self._made:
            return self._made[path]
        if self._scratch is None:
            split(whole.path, path, uniform_frac=fraction, overwrite=True, **options)
        elif not path.exists():
            # Every fraction and seed has much the same size.
            if (like := self._scratch / f"split-{stamp}.parquet") not in self._made:
                self._made[like] = Data.of(split(whole.path, like, uniform_frac=fraction, **options).manifest)
            return dataclasses.replace(self._made[like], content_hash=name)
        return self._made.setdefault(path, Data.of(path))
