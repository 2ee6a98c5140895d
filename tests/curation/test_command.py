import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import facebench
from facebench import FacebenchError


@pytest.mark.parametrize(
    "text",
    [
        "p1\np2/3.jpg\n",
        '\ufeffPeople to remove\r\n\r\nname;why\r\nP1;asked\r\n"p2\\3.JPG";noise\r\n',
        "# known noise\n7,p1/\n8,/data/faces/p2/3.jpg\n",
        "p1 6\np2/3.jpg 1\n",
    ],
)
def test_excluded_keys_and_identities_however_the_list_was_saved(people, text):
    people.crowd(3)
    Path("list.txt").write_text(text, newline="")
    expected = dict.fromkeys([*(f"p1/{n}.jpg" for n in range(6)), "p2/3.jpg"], "excluded")
    assert people.curate(None, exclude="list.txt", html="page.html") == expected
    assert "p1/" not in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",key\n1,p1/0.jpg\n2,p2/0.jpg", {"p1/0.jpg", "p1/copy.jpg", "p2/0.jpg"}),
        ("identity,key\np2,p2/0.jpg", {"p2/0.jpg"}),
        ("ann,1\nbob,2\np2,7", {"p2/0.jpg", "p2/1.jpg"}),
        ("2,asked to go", {"2/0.jpg"}),
        ("1,p1/0.jpg", None),
        ("p0,p1,p2", None),
    ],
)
def test_numbers_in_a_list_are_not_taken_for_identities(people, text, expected):
    people.crowd(3, 2)
    people.add("1/0.jpg"), people.add("2/0.jpg"), people.copy("p1/0.jpg", "p1/copy.jpg")
    Path("list.csv").write_text(text)
    if expected is None:
        with pytest.raises(FacebenchError, match="More than one column"):
            people.curate(None, exclude="list.csv")
    else:
        assert {
            k for k, why in people.curate(None, exclude="list.csv").items() if why == "excluded"
        } == expected


def test_a_list_that_misses_says_so(people):
    people.crowd(3)
    Path("list.txt").write_text("p1\np9\n")
    people.curate(None, exclude="list.txt")
    assert "1 of 2 lines match nothing: 'p9'" in people.result.notes[0]
    for text, message in (("p9", "names no image"), ("3.jpg", "whole key"), ("p0\np1\np2", "would be left")):
        Path("list.txt").write_text(text)
        with pytest.raises(FacebenchError, match=message):
            people.curate(None, exclude="list.txt")


def test_the_output_is_a_manifest_and_a_repeat_does_nothing(people, cli):
    people.crowd()
    people.add("p0/s.jpg", "stranger")
    source = people.prepare()
    before = {path: path.read_bytes() for path in [*Path("faces").glob("*/*"), source.manifest]}
    command = ("curate", "all.parquet", "--model", "e.parquet", "-o", "out/clean.parquet", "--html", "r.html")
    first, again = (cli(*command, "--json").json() for _ in range(2))
    assert again == first | {"up_to_date": True} and first["dropped"] == {"not its identity": 1}
    assert all(path.read_bytes() == data for path, data in before.items())
    assert pd.read_parquet("out/clean.parquet").attrs["facebench"]["parent_hash"] == source.content_hash
    assert f"{first['thresholds']['stranger']:g}" in cli(*command).out
    assert "p0/s.jpg" not in set(pd.read_parquet(facebench.split("out/clean.parquet", "s.parquet")).key)
    assert cli("inspect", "out/clean.parquet", "--check", "all").code == 0

    twice = pd.read_parquet(facebench.curate("out/clean.parquet")).set_index("key")
    assert twice.finding_score["p0/s.jpg"] < 0.3 and twice.dropped.count() == 1
    assert cli(*command, "--threshold", "stranger=-1", "--json").json()["dropped"] == {}
    assert "other options" in cli(*command, "--min-images", 2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("all.parquet -o all.parquet", "Choose another -o"),
        ("all.parquet --model e.parquet --threshold strangr=0.2", "Did you mean 'stranger'"),
        ("all.parquet --model e.parquet --threshold stranger=25", "between -1 and 1"),
        ("all.parquet --threshold 0.3", "NAME=VALUE"),
        ("all.parquet --split-identities merge", "give --model"),
        ("all.parquet --decisions e.parquet", "not a file of decisions"),
        ("all.parquet --html e.parquet", "--overwrite"),
        ("all.parquet --model e.parquet -o e.parquet --overwrite", "Choose another -o"),
        ("all.parquet --model e.parquet --against all.parquet", "no test rows"),
        ("SPLIT -o x.parquet", "is a split"),
    ],
)
def test_mistakes(people, drawn, cli, arguments, message):
    people.crowd(2, 2)
    people.prepare()
    done = cli("curate", *arguments.replace("SPLIT", str(drawn.split)).split())
    assert done.code == 2 and message in done.err


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_review_in_a_browser(people):
    from playwright.sync_api import sync_playwright

    people.crowd()
    odd = "p0/\"'><img src=x onerror=alert(1)>&amp;.jpg"
    people.add(odd, "stranger"), people.add("p1/s.jpg", "another")
    for number in range(3):
        people.add(f"alias/{number}.jpg", "p7")
    assert people.curate(html="review.html").keys() == {odd, "p1/s.jpg"}
    doubtful_first = list(people.frame.finding_score[[odd, "p1/s.jpg"]].sort_values(ascending=False).index)

    def review(act):
        problems = []
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            for event in ("pageerror", "console", "dialog"):
                page.on(event, lambda problem: problems.append(problem))
            page.on("request", lambda sent: sent.url.startswith(("file", "data")) or problems.append(sent))
            page.goto(Path("review.html").absolute().as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth == 112)")
            act(page)
            with page.expect_download() as download:
                page.click("#save")
            download.value.save_as("decisions.json")
        assert problems == []
        return people.curate(html="review.html", decisions="decisions.json")

    def overrule(page):
        assert (
            page.locator("section", has_text="not its identity").locator("b").all_inner_texts()
            == doubtful_first
        )
        page.locator(".finding", has_text="onerror").get_by_label("keep").click()
        page.locator(".finding", has_text="alias = p7").get_by_label("merge").click()

    assert review(overrule).keys() == {"p1/s.jpg"} and people.frame.identity["alias/0.jpg"] == "p7"
    assert (
        review(lambda page: page.locator(".finding", has_text="p1/s.jpg").get_by_label("keep").click()) == {}
    )
    assert people.result.merged == 1 and len(json.loads(Path("decisions.json").read_text())["decisions"]) == 3
