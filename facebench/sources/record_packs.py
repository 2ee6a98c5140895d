"""RecordIO packs as datasets. Labels come from the image records alone; all else is a cross-check."""

import dataclasses
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from facebench.errors import FacebenchError
from facebench.manifest.identities import places_in_runs
from facebench.manifest.schema import FILE_NAMES, one_file, repeated, with_columns
from facebench.runtime.ordering import stable_order
from facebench.sources.listing import MODIFIED, STORED_FILE, STORED_OFFSET, Copier, Listing, Reading
from facebench.sources.record_lists import add_names, add_original_paths
from facebench.sources.recordio import FRAME, HEADER, RecordFile, Records, parse_header
from facebench.sources.roles import role_in_name
from facebench.sources.tree import Tree

MAX_EXACT_LABEL = 1 << 24  # labels are float32
MAX_INDEX_BYTES = 4 << 30


def list_recordio(tree: Tree, reading: Reading) -> Listing:
    packs = tree.having(".rec").to_pylist() or tree.files.slice(0, int(tree.path.is_file())).to_pylist()
    if len(packs) == 1:
        return _list_pack(tree, packs[0], reading)
    roles = [role_in_name(pack["name"].rpartition("/")[2]) for pack in packs]
    if not packs or not tree.is_export or None in roles:
        raise FacebenchError(
            f"{tree.path} holds {len(packs)} .rec files ({', '.join(p['name'] for p in packs[:6])}). "
            "Give the one that you mean, or several to merge them."
        )
    listings = [_list_pack(tree, pack, reading) for pack in packs]
    tables = [
        with_columns(
            listing.rows,
            key=pc.binary_join_element_wise(role, listing.rows["key"], "/"),
            role=repeated(pa.scalar(role), len(listing.rows)),
        )
        for listing, role in zip(listings, roles, strict=True)
    ]
    rows = pa.concat_tables(tables, promote_options="default")
    return Listing(rows, f"{len(packs)} RecordIO packs, one for each role", packed=True)


def _list_pack(tree: Tree, entry: dict[str, Any], reading: Reading) -> Listing:
    pack = RecordFile(
        tree.describe(entry["name"]), tree.location(entry["file"]), entry["offset"], entry["length"]
    )
    if not pack.size:
        raise FacebenchError(f"{pack.name} is empty or cannot be read.")
    stem = re.sub(r"(?i)\.rec$", "", entry["name"])
    index = tree.entry(stem + ".idx")
    index_name = tree.describe(index["name"]) if index else None
    keys, offsets = _read_index(tree, index) if index else (None, pack.walk())
    records = pack.read(offsets, keys, index_name)
    if records.end < pack.size:
        raise FacebenchError(
            f"{index_name} ends at offset {records.end} of the {pack.size:,} bytes of {pack.name}, after "
            f"{len(offsets):,} readable records. It was cut short, or is another file's (none is needed)."
        )
    keys = records.ids if keys is None else keys
    notes = _cross_check(pack, records, keys, offsets)
    if records.unlisted_bytes:
        notes.append(
            f"{index_name} leaves out {records.unlisted_bytes:,} bytes of records, which are not read."
        )

    images = np.flatnonzero(records.image_lengths).astype(np.int32)
    if not len(images):
        raise FacebenchError(f"{pack.name} has {len(offsets):,} records, and no image in any.")
    images = images[np.argsort(keys[images], kind="stable")]
    labels = _class_numbers(records.labels[images], keys, images, pack.name)
    order = stable_order(labels + 1)
    images, labels = images[order], labels[order]
    del order
    rows = pa.table(
        {
            **_keys_and_identities(labels),
            **_locations(pack, entry["file"], records, offsets, images, reading),
            "record": keys[images],
            MODIFIED: repeated(pa.scalar(entry[MODIFIED]), len(images)),
        }
    )
    if tree.is_export:
        places = offsets[images] + FRAME.size + HEADER.size
        rows = with_columns(rows, **{STORED_FILE: one_file(entry["file"], len(rows)), STORED_OFFSET: places})
    listing = Listing(rows, "a RecordIO pack" + " without an index" * (index is None), notes, packed=True)
    listing.drop(pa.array(labels < 0), "no identity")
    beside = stem[: stem.rfind("/") + 1]
    if len(tree.having(".rec")) <= 1 and role_in_name(stem[len(beside) :]) in (None, "train"):
        _compare_property(listing, tree, beside + "property", labels)
    add_names(listing, tree, beside + "names.txt", labels)
    add_original_paths(listing, tree, stem, labels)
    return listing


def _read_index(tree: Tree, entry: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Keys and offsets, in file order."""
    try:
        if not 0 < entry["length"] <= MAX_INDEX_BYTES:
            raise ValueError("it is empty, or over 4 GiB")
        with pa.OSFile(str(tree.location(entry["file"]))) as file:
            table = pyarrow.csv.read_csv(
                file.get_stream(entry["offset"], entry["length"]),
                pyarrow.csv.ReadOptions(column_names=["key", "offset"]),
                pyarrow.csv.ParseOptions(delimiter="\t"),
                pyarrow.csv.ConvertOptions(column_types={"key": "int64", "offset": "int64"}, null_values=[]),
            )
        if not len(table):
            raise ValueError("it is empty")
    except (pa.ArrowException, ValueError) as error:
        raise FacebenchError(
            f"{tree.describe(entry['name'])} is not an index of KEY<tab>OFFSET lines "
            f"({ascii(str(error))[1:-1][:160]}). Restore it, or move it away: none is needed."
        ) from None
    keys, offsets = table["key"].to_numpy(), table["offset"].to_numpy()
    del table
    rising = np.sort(keys)
    if (rising[1:] == rising[:-1]).any():  # as in mxnet, a repeated key takes its last offset
        last = np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])
        keys, offsets = keys[last], offsets[last]
    if (offsets[1:] <= offsets[:-1]).any():
        offsets, first = np.unique(offsets, return_index=True)
        keys = keys[first]
    return keys, offsets


def _cross_check(pack: RecordFile, records: Records, keys: np.ndarray, offsets: np.ndarray) -> list[str]:
    """Key 0, where it is no image, holds the number of images plus one."""
    images = np.count_nonzero(records.image_lengths)
    for number in np.flatnonzero((keys == 0) & (records.image_lengths == 0))[:1]:
        values = parse_header(pack.record_at(int(offsets[number]))[0])[0]
        if len(values) == 2 and values[0] != np.float32(images + 1):
            return [f"Its header record declares {values[0] - 1.0:,.0f} images; it holds {images:,}."]
    return []


def _class_numbers(labels: np.ndarray, keys: np.ndarray, images: np.ndarray, name: str) -> np.ndarray:
    """-1 for every negative label."""
    with np.errstate(invalid="ignore"):
        wrong = ~((labels == np.rint(labels)) & (np.abs(labels) < MAX_EXACT_LABEL))
    if wrong.any():
        first = int(np.argmax(wrong))
        raise FacebenchError(
            f"{name}: key {keys[images[first]]} has the label {labels[first]:g}, and a person's label must "
            f"be a whole number below {MAX_EXACT_LABEL:,}. Give a pack that is labelled by identity."
        )
    return np.asarray(np.maximum(labels, -1).astype(np.int32))


def _keys_and_identities(labels: np.ndarray) -> dict[str, pa.ChunkedArray]:
    """LABEL/N, so that the same images have the same keys however they were packed."""
    places = places_in_runs(labels + 1)
    keys, identities = [], []
    for start in range(0, len(labels), 1 << 20):
        block = labels[start : start + (1 << 20)]
        names = pa.array(block).cast(pa.string())
        numbers = pa.array(places[start : start + len(block)]).cast(pa.string())
        keys.append(pc.binary_join_element_wise(names, numbers, "/"))
        identities.append(names if block[0] >= 0 else pc.if_else(block >= 0, names, None))
    return {"key": pa.chunked_array(keys), "identity": pa.chunked_array(identities)}


def _locations(
    pack: RecordFile, file: str, records: Records, offsets: np.ndarray, images: np.ndarray, reading: Reading
) -> dict[str, Any]:
    """Records that were cut at a magic number are put together in a pack of our own."""
    names, files = [file], np.zeros(len(offsets), np.int8)
    if len(cut := records.cut[records.image_lengths[records.cut] > 0]):

        def copy(copier: Copier) -> pa.Table:
            for number in cut:
                payload = pack.record_at(int(offsets[number]))[0]
                copier.add(payload[parse_header(payload)[2] :])
            return pa.table(copier.locations())

        purpose = f"{reading.options_hash} {pack.start} {offsets[cut].tolist()}"
        copies = dataclasses.replace(reading, options_hash=purpose).copy_once(pack.path, copy)
        names.append(copies["file"][0].as_py())
        files[cut], records.image_offsets[cut] = 1, copies["offset"].to_numpy()
    return {
        "file": pa.DictionaryArray.from_arrays(files[images], names).cast(FILE_NAMES),
        "offset": records.image_offsets[images],
        "length": records.image_lengths[images].astype(np.int64),
    }


def _compare_property(listing: Listing, tree: Tree, name: str, labels: np.ndarray) -> None:
    """People write this file by hand, so it is reported and never believed."""
    if (entry := tree.entry(name)) is None:
        return
    with tree.location(entry["file"]).open("rb") as file:
        file.seek(entry["offset"])
        numbers = re.findall(rb"\d{1,18}", file.read(min(entry["length"], 256)))[:4]
    declared = [int(number) for number in numbers]
    people = int(np.count_nonzero(np.diff(labels, prepend=-1)))
    if declared and (declared[0] != people or declared[3:] not in ([], [len(labels)])):
        images = f" and {declared[3]:,} images" if declared[3:] else ""
        listing.notes.append(
            f"Its property file declares {declared[0]:,} identities{images}; the records hold {people:,} "
            f"identities and {len(labels):,} images, and those are used."
        )
