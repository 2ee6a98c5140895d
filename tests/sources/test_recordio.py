from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from facebench.sources import recordio
from facebench.sources.published import recognise
from tests.builders import crops_of, toy_detector
from tests.datasets import (
    CONTENT,
    IMAGES,
    LABELS,
    MAGIC,
    chunks,
    content_of,
    listed_rows,
    payload,
    picture,
    plain_records,
    write,
    write_rec,
)

RANGES = [(7, payload([1, 4], 7)), (8, payload([4, 6], 8)), (9, payload([6, 7], 9))]
HEADER = [(0, payload([7, 10], 0))]
SHUFFLE = [4, 0, 5, 2, 1, 3]
VARIANTS = {
    "classic": plain_records([[label, 1] for label in LABELS], first_key=1) + HEADER + RANGES,
    "builder": plain_records(first_key=1) + RANGES + HEADER,
    "im2rec": [plain_records()[n] for n in SHUFFLE],
    "label arrays and no header": plain_records([[label, 9, 9] for label in LABELS]),
    "keys past 2^24": [*plain_records(first_key=2**24 - 1), (0, payload([2**24 + 5, 2**24 + 8], 0))],
    "no ids": [(n, payload(LABELS[n], 0, IMAGES[n])) for n in range(6)],
}


def test_the_specifications_test_vectors():
    vectors = {
        payload(
            7, 1, b"abc"
        ): "0a23d7ce 1b000000 00000000 0000e040 01000000 00000000 00000000 00000000 61626300",
        b"AAAA" + MAGIC + b"BB": "0a23d7ce 04000020 41414141 0a23d7ce 02000060 42420000",
    }
    for record, stored in vectors.items():
        assert recordio.frame(record) == chunks(record) == bytes.fromhex(stored)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_same_manifest_and_copies_nothing(variant, index):
    expected = facebench.prepare(write_rec("plain", plain_records()), "plain.parquet")
    found = facebench.prepare(write_rec("pack", VARIANTS[variant], index), "m.parquet")
    assert content_of(found) == CONTENT and found.content_hash == expected.content_hash
    assert pd.read_parquet(found).key.tolist() == ["0/0", "0/1", "0/2", "1/0", "1/1", "2/0"]
    assert not Path("m.crops").exists()


cells = st.lists(st.sampled_from([MAGIC, b"abcd", b"x", b"\0" * 30]), min_size=1, max_size=6).map(b"".join)


@given(
    st.lists(st.tuples(st.integers(0, 3), cells), min_size=1, max_size=12),
    st.booleans(),
    st.sampled_from([64, 4096]),
)
def test_any_records_read_back_wherever_windows_and_magic_numbers_fall(monkeypatch, records, index, window):
    monkeypatch.setattr(recordio, "WINDOW", window)
    Path("pack/train.idx").unlink(missing_ok=True)
    stored = plain_records(*zip(*records, strict=True))
    assert all(recordio.frame(record) == chunks(record) for _, record in stored)
    rows = listed_rows(write_rec("pack", stored, index), options_hash=repr(records))
    found = [(int(r["identity"]), Path(r["file"]).read_bytes()[r["offset"] :][: r["length"]]) for r in rows]
    assert found == sorted(records, key=lambda record: record[0])


def test_labels_follow_the_image_records_and_not_the_ranges():
    labels = [5, 5, 1, 5, 1, 5]
    result = facebench.prepare(write_rec("pack", plain_records(labels, first_key=1) + RANGES + HEADER))
    assert pd.read_parquet(result).sort_values("record").identity.tolist() == list(map(str, labels))


def test_wrong_declared_counts_are_shown_beside_the_measured(cli):
    write_rec("pack", [*plain_records(first_key=1), (0, payload([41, 44], 0))])
    write("pack/property", "85742,112,112\n1000\nshuffled")
    done = cli("prepare", "pack")
    assert done.code == 0 and "header record declares 40 images; it holds 6" in done.err
    assert (
        "declares 85,742 identities and 1,000 images; the records hold 3 identities and 6 images" in done.err
    )


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("kept", [2, 20, 100])
def test_a_truncated_pack_names_the_record_and_how_much_is_readable(cli, index, kept):
    data = (write_rec("pack", plain_records(), index) / "train.rec").read_bytes()
    offset = sum(len(chunks(record)) for _, record in plain_records()[:4])
    write("pack/train.rec", data[: offset + kept])
    done = cli("prepare", "pack")
    assert done.code == 2 and f"{'key 4' if index else 'record 5'}, at offset {offset}" in done.err
    assert "The first 4 " in done.err and not Path("data_manifests").exists()


def test_another_files_index_and_a_cut_index_are_refused():
    lines = (write_rec("pack", plain_records()) / "train.idx").read_text().splitlines(keepends=True)
    write_rec("other", plain_records(images=[image + b"12345" for image in IMAGES]))
    Path("other/train.idx").replace("pack/train.idx")
    with pytest.raises(
        FacebenchError, match=r"key 1, at offset \d+, is not a record. The first 1 of 6.*another file"
    ):
        facebench.prepare("pack")
    write("pack/train.idx", "".join(lines[:3]))
    with pytest.raises(FacebenchError, match=r"after 3 readable records\. It was cut short"):
        facebench.prepare("pack")


def test_an_index_may_be_in_any_order_with_windows_line_ends_and_repeated_keys():
    records = [(2, payload(9, 2, b"replaced")), *plain_records()]
    first, *lines = (write_rec("pack", records) / "train.idx").read_text().splitlines()
    write("pack/train.idx", "\ufeff" + "\r\n".join([first, *lines[::-1], ""]))
    result = facebench.prepare("pack/train.idx")
    assert content_of(result) == CONTENT and "leaves out 40 bytes" in result.sources[0]["notes"][0]


@pytest.mark.parametrize("label", [0.5, float("nan"), float("inf"), 2**24])
def test_labels_that_cannot_name_a_person_are_refused(label):
    with pytest.raises(FacebenchError, match="key 5 has the label"):
        facebench.prepare(write_rec("pack", plain_records([*LABELS[:5], label])))


def test_negative_labels_are_dropped_rows():
    assert facebench.prepare(write_rec("pack", plain_records([-1, -7, *LABELS[2:]]))).dropped == {
        "no identity": 2
    }


def test_a_list_beside_the_pack_is_joined_by_the_builders_rule_or_not_at_all():
    write_rec("pack", VARIANTS["classic"])
    lines = [
        f"0\t/raid/CASIA/{label:07d}/{n:03d}.jpg\t{label}" + "\t1" * 14 for n, label in enumerate(LABELS)
    ]
    unpacked = "0\t/raid/CASIA/0000000/999.jpg\t0"
    write("pack/train.lst", "\n".join([lines[0], unpacked, *lines[1:]]))
    write("pack/names.txt", "Ann Lee\nBob, Jr\nCy\n")
    frame = pd.read_parquet(facebench.prepare("pack"))
    assert frame.original_path.tolist() == [f"{label:07d}/{n:03d}.jpg" for n, label in enumerate(LABELS)]
    assert frame.name.unique().tolist() == ["Ann Lee", "Bob, Jr", "Cy"]
    write("pack/train.lst", "\n".join(lines[::-1]))
    result = facebench.prepare("pack")
    assert "original_path" not in pd.read_parquet(result) and "not used" in result.sources[0]["notes"][0]


def test_cvlfaces_list_is_joined_by_key():
    write_rec("pack", plain_records())
    write("pack/train.tsv", "".join(f"{n}\tp{LABELS[n]}/{n}.jpg\t{LABELS[n]}\n" for n in SHUFFLE))
    assert pd.read_parquet(facebench.prepare("pack")).original_path.tolist()[3:] == [
        "p1/3.jpg",
        "p1/4.jpg",
        "p2/5.jpg",
    ]


def test_crops_on_another_template_are_indexed_but_refused_until_aligned():
    write_rec("pack", plain_records(images=[picture(n, (96, 112)) for n in range(6)]))
    result = facebench.prepare("pack", "m.parquet")
    assert (result.alignment, result.kept) == ("none", 6)
    with pytest.raises(FacebenchError, match=r"not aligned crops.*prepare m\.parquet --realign"):
        facebench.train(result)
    with pytest.raises(FacebenchError, match="leave out --aligned"):
        facebench.prepare("pack", "a.parquet", aligned=True)
    aligned = facebench.prepare(result, "a.parquet", realign=True, detector=toy_detector("det.onnx"))
    assert aligned.alignment == "arcface-112" and {crop.shape for crop in crops_of(aligned).values()} == {
        (112, 112, 3)
    }


def test_one_bad_image_in_the_sample_has_them_all_checked_and_verify_does_so_anyway(monkeypatch):
    write_rec("pack", plain_records(images=[*IMAGES[:4], picture(0, (250, 250)), b"junk"]))
    drops = {"not 112×112": 1, "unreadable": 1}
    assert facebench.prepare("pack", "a.parquet").dropped == drops
    monkeypatch.setattr("facebench.align.treatment.DECODED_SAMPLE", 1)
    assert facebench.prepare("pack", "b.parquet").dropped == {}
    assert facebench.prepare("pack", "b.parquet", verify=True).dropped == drops
    assert facebench.prepare("pack", "b.parquet").up_to_date


def test_published_sets_are_known_by_their_counts():
    assert recognise(85_742, 5_822_653, "x") == ("MS1MV2", None)
    assert recognise(0, 1_027_060, "x")[0] == "MegaFace's distractors"
    assert "insightface's CASIA-WebFace, but differs" in recognise(10_572, 490_592, "x")[1]
    assert "5,822,653 images of 85,742" in recognise(3, 7, "faces_emore")[1]
    assert recognise(500, 6_991, "cfp") == recognise(0, 20, "") == (None, None)


def test_packs_written_by_mxnet_are_equal(shared):
    results = [facebench.prepare(pack) for pack in sorted(shared.data.glob("formats/rec_*"))]
    first, *others = map(crops_of, results)
    assert len(others) == 3 and {(result.kept, result.identities) for result in results} == {(7, 3)}
    assert all(
        list(crops) == list(first) and np.array_equal(*map(list, (crops.values(), first.values())))
        for crops in others
    )


def test_cfp_goes_from_its_pack_to_a_report(shared):
    whole = facebench.prepare(shared.data / "cfp_rec")
    assert (whole.kept, whole.identities) == (6991, 500)
    split = facebench.split(whole, uniform_frac="1/4")
    run = facebench.train(split, epochs=6)
    untrained = facebench.train(split, "untrained", epochs=0)
    table = (
        facebench.report(run, untrained).to_pandas().query("protocol == 'identities' and metric == 'rank1'")
    )
    assert table.value.iloc[0] > table.value.iloc[1] + 0.05
