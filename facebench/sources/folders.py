"""Identity folders: one folder a person, holding that person's images."""

import posixpath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import with_columns
from facebench.runtime.ordering import evenly
from facebench.sources.boxes import add_boxes
from facebench.sources.columns import ROLE_WORDS, roles_of
from facebench.sources.listing import Listing, Reading, unique_keys
from facebench.sources.tree import IMAGE_SUFFIXES, Tree

FLICKR_ACCOUNT = r"\d+@N\d+"
# Layouts in which an image's own folder is the person, however deep it lies.
NAMED_LAYOUTS = {
    "MegaFace MF2's identity folders": rf"(^|/){FLICKR_ACCOUNT}_identity_\d+/[^/]+$",
    "MegaFace distractors, whose folders are Flickr accounts, not people": rf"(^|/){FLICKR_ACCOUNT}/[^/]+$",
    "FaceScrub's identity folders": r"(?i)(^|/)(actors|actresses)/[^/]+/[^/]+$",
    "WebFace260M's identity folders": r"(^|/)\d_\d+_\d{7}/[^/]+$",
    "identity folders named as CASIA-WebFace's": r"^\d{7}/\d{3}\.[^/]+$",
}


def list_folders(tree: Tree, reading: Reading) -> Listing:
    images = _images(tree)
    listing = identify_by_folder(images, tree, reading.identity_depth)
    add_boxes(listing, tree)
    return listing


def list_unlabelled(tree: Tree, reading: Reading) -> Listing:
    images = _images(tree)
    keys = pc.utf8_slice_codeunits(images["name"], len(shared_folders(images["name"])))
    listing = Listing(
        with_columns(images, key=unique_keys(keys)), "images without identities", unlabelled=True
    )
    add_boxes(listing, tree)
    return listing


def _images(tree: Tree) -> pa.Table:
    if not len(images := tree.having(*IMAGE_SUFFIXES)):
        raise FacebenchError(
            f"{tree.path} holds no images and no dataset that facebench reads. Expected PERSON/IMAGE.jpg, "
            "a RecordIO pack, archives, Parquet shards or a list of paths and labels."
        )
    return images.sort_by("name")


def identify_by_folder(images: pa.Table, tree: Tree, depth: int | None) -> Listing:
    """Gives keys and identities to rows that have a `name`."""
    keys, found = images["name"], "identity folders"
    columns = {}
    if depth is None:
        keys = pc.utf8_slice_codeunits(keys, len(_wrapping_folders(keys)))
        sample = keys.take(evenly(np.arange(len(keys)), 2000))
        if named := next((name for name, form in NAMED_LAYOUTS.items() if _mostly(sample, form)), None):
            own_folder = _part(keys, r"(?P<part>[^/]+)/[^/]+$")
            account = pc.match_substring_regex(own_folder, f"^{FLICKR_ACCOUNT}$").fill_null(False)
            rows = with_columns(images, key=unique_keys(keys), identity=pc.if_else(account, None, own_folder))
            listing = Listing(rows, named, unlabelled=pc.any(account).as_py())
            listing.drop(own_folder.is_null(), "no identity folder")
            return listing
        depth = 1
        tops = {name.lower() for name in pc.unique(_part(keys, r"^(?P<part>[^/]+)/")).drop_null().to_pylist()}
        if _mostly(keys, "/.*/"):
            top = _part(keys, r"^(?P<part>[^/]+)/.*/")
            if not tops <= ROLE_WORDS.keys():
                raise _ambiguous_nesting(tree, keys.filter(top.is_valid())[0].as_py())
            depth, columns, found = 2, roles_of(top), "identity folders under train, val and test"
        elif len(tops) > 1 and tops <= ROLE_WORDS.keys():
            raise FacebenchError(
                f"The folders of {tree.path} are {', '.join(sorted(tops))}, which are not people. "
                "Give the list of paths and labels that says who is in each image."
            )
    identities = _part(keys, rf"^(?:[^/]+/){{{depth - 1}}}(?P<part>[^/]+)/")
    if identities.null_count == len(keys):
        raise FacebenchError(
            f"{tree.path} has images but no identity folders. Expected {'.../' * (depth - 1)}"
            "PERSON/IMAGE.jpg: give the folder above it, a list of paths and labels, or --format unlabelled."
        )
    listing = Listing(with_columns(images, key=unique_keys(keys), identity=identities, **columns), found)
    listing.drop(identities.is_null(), "no identity folder")
    return listing


def _part(keys: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.struct_field(pc.extract_regex(keys, "(?s)" + pattern), "part")


def _mostly(keys: pa.ChunkedArray, pattern: str) -> bool:
    return bool(2 * pc.sum(pc.match_substring_regex(keys, pattern)).as_py() > len(keys))


def shared_folders(names: pa.ChunkedArray) -> str:
    shared = posixpath.commonprefix(list(pc.min_max(names).as_py().values()))
    return str(shared[: shared.rfind("/") + 1])


def _wrapping_folders(names: pa.ChunkedArray) -> str:
    """The folders, as an archive leaves them, that hold everything and are not identities themselves."""
    wrapper = shared_folders(names)
    if not _mostly(pc.utf8_slice_codeunits(names, len(wrapper)), "/"):  # the last one is a lone identity
        wrapper = wrapper[: wrapper[:-1].rfind("/") + 1]
    return wrapper


def _ambiguous_nesting(tree: Tree, key: str) -> FacebenchError:
    """In A/B/x.jpg the person may be A (B is a video) or B (A is a batch); a guess could merge people."""
    outer, inner, *_ = key.split("/")
    names = tree.files["name"]
    above = names.filter(pc.ends_with(names, key))[0].as_py().count("/") - key.count("/")
    return FacebenchError(
        f"In {tree.path}, images such as {key} lie two or more folders deep. "
        f"Add --identity-depth {above + 1} if '{outer}' is the person, "
        f"or --identity-depth {above + 2} if '{inner}' is."
    )
