"""Identity folders: one folder a person, holding that person's images."""

import posixpath
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import take_rows, with_columns
from facebench.runtime.ordering import evenly
from facebench.sources.boxes import add_boxes
from facebench.sources.listing import Listing, Reading, unique_keys
from facebench.sources.roles import ROLE_WORDS, role_in_name, roles_of
from facebench.sources.tree import IMAGE_SUFFIXES, SHARD_SUFFIXES, Tree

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
        if len(inside := tree.having(*SHARD_SUFFIXES, ".tsv")):
            raise FacebenchError(f"{tree.path} holds {inside['name'][0]} and no images. Unpack it first.")
        raise FacebenchError(
            f"{tree.path} holds no images and no dataset that facebench reads. Expected PERSON/IMAGE.jpg, "
            "a RecordIO pack, archives, Parquet shards or a list of paths and labels."
        )
    return take_rows(images, pc.sort_indices(images["name"]).to_numpy())


def identify_by_folder(images: pa.Table, tree: Tree, depth: int | None) -> Listing:
    """Gives keys and identities to rows that have a `name`, and roles if the folders above them do."""
    keys, named = images["name"], None
    if depth is None:
        if wrapper := _wrapping_folders(keys):
            keys = pc.utf8_slice_codeunits(keys, len(wrapper))
        sample = keys.take(evenly(np.arange(len(keys)), 2000))
        named = next((name for name, form in NAMED_LAYOUTS.items() if _mostly(sample, form)), None)
    above = "(?:.*/)?" if named else f"(?:[^/]+/){{{(depth or _depth_of_people(keys, tree)) - 1}}}"
    parts = pc.extract_regex(keys, rf"(?s)^(?P<above>{above})(?P<person>[^/]+)/")
    folders = pc.struct_field(parts, "person")
    if folders.null_count == len(keys):
        raise FacebenchError(
            f"{tree.path} has images but no identity folders. Expected {'.../' * ((depth or 1) - 1)}"
            "PERSON/IMAGE.jpg: give the folder above it, a list of paths and labels, or --format unlabelled."
        )
    identities = folders
    if named and pc.any(accounts := pc.match_substring_regex(folders, f"^{FLICKR_ACCOUNT}$")).as_py():
        identities = pc.if_else(accounts, None, folders)
    columns = {"key": unique_keys(keys), "identity": identities} | roles_of(pc.struct_field(parts, "above"))
    listing = Listing(with_columns(images, **columns), named or "identity folders")
    listing.unlabelled = identities.null_count > folders.null_count
    listing.drop(folders.is_null(), "no identity folder")
    return listing


def roles_by_top_folder(keys: pa.ChunkedArray) -> dict[str, pa.Array]:
    """Only if all name one, since a person may be called Val."""
    tops = _part(keys, r"^(?P<part>[^/]+)/")
    roles = {role_in_name(name) for name in pc.unique(tops).drop_null().to_pylist()}
    return roles_of(tops) if "train" in roles and None not in roles else {}


def _depth_of_people(keys: pa.ChunkedArray, tree: Tree) -> int:
    tops = _part(keys, r"^(?P<part>[^/]+)/")
    names = sorted(pc.unique(tops).drop_null().to_pylist())
    role_folders = len(names) > 1 and all(name.lower() in ROLE_WORDS for name in names)
    nested = pc.match_substring_regex(keys, "/.*/")
    if _mostly(keys, "/.*/"):
        if role_folders or roles_by_top_folder(keys):
            return 2
        raise _ambiguous_nesting(tree, keys.filter(nested)[0].as_py())
    if role_folders:
        raise FacebenchError(
            f"The folders of {tree.path} are {', '.join(names)}, which are not people. "
            "Give the list of paths and labels that says who is in each image."
        )
    # A folder that holds only folders, among people who hold their images, may well be a batch of people.
    inner = pc.unique(_part(keys.filter(nested), r"^(?P<part>[^/]+/[^/]+)/")).to_pylist()
    with_images = set(pc.unique(tops.filter(pc.invert(nested))).to_pylist()) if inner else set()
    for top, count in Counter(name.partition("/")[0] for name in inner).items():
        if count > 1 and top not in with_images:
            raise FacebenchError(
                f"In {tree.path}, '{top}' holds {count:,} folders and no images, unlike the others. If those "
                f"are people, move them up or away; if '{top}' is one person, add --identity-depth "
                f"{_wrapper_depth(tree, keys.filter(nested)[0].as_py()) + 1}."
            )
    return 1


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
    if not _mostly(names, f"^(?:[^/]*/){{{wrapper.count('/') + 1}}}"):  # the last one is a lone identity
        wrapper = wrapper[: wrapper[:-1].rfind("/") + 1]
    return wrapper


def _wrapper_depth(tree: Tree, key: str) -> int:
    names = tree.files["name"]
    return int(names.filter(pc.ends_with(names, key))[0].as_py().count("/") - key.count("/"))


def _ambiguous_nesting(tree: Tree, key: str) -> FacebenchError:
    """In A/B/x.jpg the person may be A (B is a video) or B (A is a batch); a guess could merge people."""
    outer, inner, *_ = key.split("/")
    above = _wrapper_depth(tree, key)
    return FacebenchError(
        f"In {tree.path}, images such as {key} lie two or more folders deep. "
        f"Add --identity-depth {above + 1} if '{outer}' is the person, "
        f"or --identity-depth {above + 2} if '{inner}' is."
    )
