from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facebench import FacebenchError
from facebench.sources.landmarks import COORDINATES, read_landmarks
from facebench.sources.pair_lists import read_pair_list
from facebench.sources.people import read_people

KEYS = ["Ann Lee/1.jpg", "bob/2.jpg", "zoë/3.jpg"]
POINTS = np.arange(30).reshape(3, 10) + 0.5
LANDMARK_ROWS = [[key, *map(str, row)] for key, row in zip(KEYS, POINTS, strict=True)]
PAIR_ROWS = [["2", "1"], ["a", "1", "2"], ["a", "1", "b", "12"], ["b", "3", "4"], ["b", "1", "c", "1"]]

styles = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(["\t", ",", ";", " ", ", ", "   "]),
        "newline": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
        "start": st.sampled_from(["", "\ufeff", "My list\n\n", "# a comment\n"]),
        "trailing": st.booleans(),
    }
)


def saved(rows, separator="\t", newline="\n", start="", trailing=False):
    text = start + "".join(separator.join(row) + separator * trailing + newline for row in rows)
    Path("list.txt").write_bytes(text.encode())
    return Path("list.txt")


@given(styles, st.booleans())
def test_landmarks_read_alike_however_saved(style, header):
    rows = [["path", *COORDINATES]] * header + LANDMARK_ROWS
    assert np.array_equal(read_landmarks(saved(rows, **style), KEYS).reshape(3, 10), POINTS)


def test_landmark_columns_follow_a_header():
    order = [1, 3, 5, 7, 9, 2, 4, 6, 8, 10, 0]
    rows = [[row[i] for i in order] for row in [["File", *map(str.upper, COORDINATES)], *LANDMARK_ROWS]]
    assert np.array_equal(read_landmarks(saved(rows, ","), KEYS).reshape(3, 10), POINTS)


def test_landmarks_with_windows_paths_decimal_commas_and_scores():
    rows = [
        ["D:\\data\\" + key.replace("/", "\\").upper(), *(v.replace(".", ",") for v in values), "0,9"]
        for key, *values in LANDMARK_ROWS
    ]
    assert np.array_equal(read_landmarks(saved(rows, ";"), KEYS).reshape(3, 10), POINTS)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([LANDMARK_ROWS[0][:-1], LANDMARK_ROWS[1]], "line 1: expected"),
        ([LANDMARK_ROWS[0], [KEYS[0], *LANDMARK_ROWS[1][1:]]], "second set"),
        ([["other/9.jpg", *LANDMARK_ROWS[1][1:]]], "names none"),
    ],
)
def test_bad_landmark_lists(rows, message):
    with pytest.raises(FacebenchError, match=message):
        read_landmarks(saved(rows), KEYS)


@given(styles, st.booleans())
def test_pairs_read_alike_however_saved(style, header):
    pairs = read_pair_list(saved(PAIR_ROWS[not header :], **style))
    assert pairs.images[:2] == [("a/a_0001", "a/a_0002"), ("a/a_0001", "b/b_0012")]
    assert pairs.same.tolist() == [True, False, True, False]
    assert not header or pairs.folds.tolist() == [0, 0, 1, 1]


def test_a_list_sorted_by_kind_gets_balanced_folds():
    pairs = read_pair_list(saved([["20"], *[PAIR_ROWS[1]] * 20, *[PAIR_ROWS[2]] * 20]))
    assert pairs.folds.tolist() == [n // 2 for n in range(20)] * 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (PAIR_ROWS[:-1], "header promises"),
        ([["a", "1"], *PAIR_ROWS[1:]], "line 1: expected"),
        ([*PAIR_ROWS[1:], ["a", "x", "2"]], "line 5: expected"),
        ([["a/1", "a/2", "n/a"], ["a/1", "b/2", "0"], ["b/1", "b/2", "1"]], "line 1: expected"),
        ([PAIR_ROWS[1]], "only one kind"),
    ],
)
def test_bad_pair_lists(rows, message):
    with pytest.raises(FacebenchError, match=message):
        read_pair_list(saved(rows))


@given(styles, st.booleans())
def test_people_read_alike_however_saved(style, counted):
    rows = [["2"], ["Ann Lee", "4"], ["bob", "1"]] if counted else [["Ann Lee"], ["bob"]]
    assert read_people(saved(rows, **style), ["2", "Ann Lee", "bob", "cy"]) == {"Ann Lee", "bob"}


def test_people_may_be_numbers_and_must_exist():
    assert read_people(saved([["2"], ["10"]]), ["1", "10", "2"]) == {"2", "10"}
    with pytest.raises(FacebenchError, match="line 2, names '3'"):
        read_people(saved([["2"], ["3"]]), ["1", "10", "2"])


@given(st.sampled_from([LANDMARK_ROWS, PAIR_ROWS]), st.integers(0, 200), st.binary(max_size=8), st.booleans())
def test_damaged_lists_never_end_in_a_traceback(rows, place, junk, cut):
    path = saved(rows)
    data = path.read_bytes()
    path.write_bytes(data[:place] + junk + (b"" if cut else data[place:]))
    with suppress(FacebenchError):
        assert read_landmarks(path, KEYS).shape == (3, 5, 2)
    with suppress(FacebenchError):
        assert len(read_pair_list(path).images) >= 2
    with suppress(FacebenchError):
        assert read_people(path, ["a", "b"]) <= {"a", "b"}
