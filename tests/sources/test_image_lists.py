from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from facebench.sources import lists
from tests.builders import crops_of
from tests.datasets import CONTENT, FILES, IMAGES, content_of, listed_rows, write, write_files

ROWS = [[key, key[0]] for key in FILES]
PAIRS = [tuple(row) for row in ROWS]
LAYOUTS = {
    "plain": ROWS,
    "label first": [row[::-1] for row in ROWS],
    "header": [
        ["Label", "Image Path".replace(" ", "_"), "race"],
        *([label, key, "x"] for key, label in ROWS),
    ],
    "im2rec": [[str(n), label + ".000000", key] for n, (key, label) in enumerate(ROWS)],
    "insightface": [["1", *row] for row in ROWS],
    "numbered": [[str(n), *row] for n, row in enumerate(ROWS)],
    "windows": [["D:\\faces\\" + key.replace("/", "\\"), label] for key, label in ROWS],
    "quoted": [[f'"./{key}"', f'"{label}"'] for key, label in ROWS],
    "paths alone": [row[:1] for row in ROWS],
}


def text_of(rows, separator=",", newline="\n"):
    return "".join(separator.join(row) + newline for row in rows)


def found(text, **options):
    return [(row["key"], row["identity"]) for row in listed_rows(write("set/list.csv", text), **options)]


@pytest.fixture(autouse=True)
def images(private_environment):
    write_files("set")


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    separator=st.sampled_from(["\t", ",", ";", "|", " ", ", ", "   "]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "SEP\n", "\nSEPSEP\n"]),
    start=st.sampled_from(["", "\ufeff", "My faces\n\n", "# a comment\n", "Export of 2024-01-02\nsep=;\n"]),
)
def test_a_list_reads_alike_however_saved(layout, separator, newline, start):
    assert found(start + text_of(LAYOUTS[layout], separator, newline.replace("SEP", separator))) == PAIRS


def test_a_list_of_many_blocks_keeps_its_line_numbers(monkeypatch):
    monkeypatch.setattr(lists, "BLOCK_CHARACTERS", 25)
    assert found(text_of(ROWS, newline="\n\n")) == PAIRS
    with pytest.raises(FacebenchError, match="line 13: expected"):
        found(text_of([*ROWS, ["Total", "6"]], newline="\n\n"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(encoding):
    with pytest.raises(FacebenchError, match="not UTF-8"):
        found(text_of([*ROWS, ["0/0.png", "Zoë"]]).encode(encoding))


def test_extra_columns_are_kept_and_a_split_column_gives_roles():
    rows = [
        [str(n), key, "00" + label, "a, b" * (n > 0), "Test" if label == "2" else "train"]
        for n, (key, label) in enumerate(ROWS)
    ]
    pd.DataFrame(rows, columns=["id", "file", "identity", "group", "split"]).to_csv("set/list.csv")
    frame = pd.read_parquet(facebench.prepare("set/list.csv", aligned=True))
    assert frame.identity.tolist() == ["00" + label for _, label in ROWS]
    assert frame.source_group.fillna("").tolist() == ["", *["a, b"] * 5]
    assert frame.role.tolist() == ["train"] * 5 + ["test"] and frame.id.tolist() == list("012345")


def test_accents_find_their_files_however_composed_and_missing_values_are_no_one():
    write("set/Zoë/1.png", b"x")
    assert found("0/0.png,N/A\nZoe\u0308/1.png,Nan\n") == [("0/0.png", None), ("Zoë/1.png", "Nan")]


def test_spaces_in_paths():
    write_files("set", {"Ann Lee/a b.png": b"x", "50 Cent/1.png": b"x"})
    assert found("Ann Lee/a b.png 7\n50 Cent/1.png 9\n0/0.png 8\n") == [
        ("Ann Lee/a b.png", "7"),
        ("50 Cent/1.png", "9"),
        ("0/0.png", "8"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of([[*row, "m"] for row in ROWS]), "no header.*--label-column"),
        ("0/0.png Ann Lee\n1/3.png Bob\n", "separate the columns with tabs"),
        (text_of([["path", "person", "subject"], *([*row, "m"] for row in ROWS)]), "one of: person, subject"),
        (text_of([["path", "label"], ROWS[0], [*ROWS[1], "more"], *ROWS[2:]]), "line 3: expected up to 2"),
        ("0/0.png 0/1.png 1\n0/0.png 1/3.png 0\n", "two images a line"),
        ("ann\t1\t2\n", "expected an image's path"),
        ("x/0.png,1\n", "Give --root"),
        ("1\t0/0.png\t0\t1\t2\t3\tx\n1\t0/1.png\t0\n", "no header"),
        ("test/3.png,1\n", "Give --root"),
        ('path,label,note\n0/0.png,1,"two\nlines"\n', "line 2, opens a quote"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, message):
    with pytest.raises(FacebenchError, match=message):
        found(text)


def test_the_label_column_by_number_or_name():
    assert found(text_of([[key, "m", label] for key, label in ROWS]), label_column="3") == PAIRS
    assert (
        found(text_of([["f", "sex", "who"], *([key, "m", label] for key, label in ROWS)]), label_column="who")
        == PAIRS
    )


def test_rows_that_cannot_be_used_are_dropped_with_their_reasons():
    rows = [*ROWS, ROWS[0], [ROWS[1][0], "2"], ["0/gone.png", "0"], ["spare.png", ""]]
    write("set/spare.png", IMAGES[0])
    result = facebench.prepare(write("set/list.csv", text_of(rows)), aligned=True)
    assert result.dropped == {
        "listed twice": 1,
        "listed under two identities": 2,
        "missing": 1,
        "no identity": 1,
    }
    assert facebench.prepare("set/list.csv", aligned=True).up_to_date
    write("set/0/gone.png", IMAGES[0])
    assert "missing" not in facebench.prepare("set/list.csv", aligned=True).dropped


def test_the_images_are_found_beside_the_list_by_root_or_by_absolute_paths():
    write("list.csv", text_of(ROWS))
    write("lists/absolute.csv", text_of([[str(Path("set", key).resolve()), label] for key, label in ROWS]))
    results = [facebench.prepare(name, aligned=True) for name in ("list.csv", "lists/absolute.csv")]
    write_files("raw")
    with pytest.raises(FacebenchError, match="in both raw and set"):
        facebench.prepare("list.csv", "m.parquet", aligned=True)
    results.append(facebench.prepare("list.csv", "m.parquet", aligned=True, root="raw"))
    assert len({result.content_hash for result in results}) == 1
    assert all(content_of(result) == CONTENT for result in results)


def test_a_flat_folder_is_labelled_by_the_list_beside_it():
    write_files("celeba/images", {key[2:]: image for key, image in FILES.items()})
    (
        write("celeba/README.txt", "Faces."),
        write("celeba/identity.txt", text_of([[k[2:], v] for k, v in ROWS], " ")),
    )
    assert content_of(facebench.prepare("celeba", aligned=True)) == CONTENT


def test_an_insightface_list_aligns_by_its_landmarks_with_no_detector(drawn):
    lines = []
    for key, *values in map(str.split, drawn.landmarks.read_text().splitlines()[::50]):
        lines.append(
            ["0", key, key[10:14].lstrip("0") or "0", "1", "1", "90", "90", *values[::2], *values[1::2]]
        )
    result = facebench.prepare(write("train.lst", text_of(lines, "\t")), root=drawn.faces)
    expected = crops_of(drawn.manifest)
    assert result.kept == len(lines) > 5
    assert all(np.array_equal(crop, expected[key]) for key, crop in crops_of(result).items())
