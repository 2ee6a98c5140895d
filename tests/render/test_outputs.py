import base64
import io
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import facebench
from facebench import FacebenchError
from tests.builders import crops_of, save_embeddings
from tests.oracles import unit

MODEL = r"=1+1 <b>_a_ $\x$ | &#%.parquet"
SITES = ["<script>alert(1)</script>", r"\input{x} ^^M ~[a](b) `c`", "two\nlines"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.rows, self.text, self._in_cell = set(), [], [], "", False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self.rows += [[]] * (tag == "tr")
        if tag in ("td", "th"):
            self._in_cell = True
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


@pytest.fixture
def write():
    rng, person = np.random.default_rng(0), np.arange(120) // 4
    frame = pd.DataFrame({"key": [f"<i>{p}/{n}" for n, p in enumerate(person)]})
    frame["site"], centres = np.array(SITES)[person % 3], rng.normal(size=(30, 8))[person]
    for name in ("plain.parquet", MODEL):
        frame.assign(embedding=list(centres + rng.normal(0, 0.6, centres.shape))).to_parquet(name)
    return lambda **files: facebench.report("plain.parquet", MODEL, by="site", far=[0.01, 1e-6], **files)


def test_json_and_csv_hold_every_figure(write, cli):
    report = write(output=["r.json", "r.CSV"])
    printed = cli("report", "plain.parquet", MODEL, "--by", "site", "--far", 0.01, "--far", 1e-6, "--json")
    assert json.loads(Path("r.json").read_text()) == printed.json()
    table = pd.read_csv("r.CSV")
    columns = ["group", "metric", "value", "low", "high"]
    pd.testing.assert_frame_equal(table[columns], report.to_pandas()[columns], rtol=1e-12)
    assert list(table.difference.dropna()) == pytest.approx([row["value"] for row in report.differences])
    assert set(table.model) == {"plain.parquet", "'" + MODEL}


def test_markdown_and_the_page_show_text_as_text(write):
    report = write(output="r.md", html="r.html")
    rendered = MarkdownIt().enable("table").render(Path("r.md").read_text())
    for page in (Page(rendered), Page(Path("r.html").read_text())):
        assert not page.tags & {"script", "i", "em", "a", "code"}
        assert page.rows[0] == ["protocol", "group", "metric", "plain.parquet", MODEL]
        assert {" ".join(row[1].split()) for row in page.rows} > {
            f"site={' '.join(s.split())}" for s in SITES
        }
        value, low, high = map(float, re.findall(r"[\d.]+", page.rows[1][3]))
        assert value == round(100 * report.results[0]["value"], 2)
        assert 0 <= 100 * report.results[0]["low"] - low < 0.01 > high - 100 * report.results[0]["high"] >= 0
        assert "not measurable" in page.text and "strict rule" in page.text
        assert "personal data" not in page.text


def test_latex_escapes_text(write):
    write(output="r.tex")
    assert r"=1+1 \textless{}b\textgreater{}\_a\_ \$\textbackslash{}x\$" in Path("r.tex").read_text()
    assert not re.search(r"\^\^|\\input|^lines", Path("r.tex").read_text(), re.MULTILINE)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package(write):
    write(output="r.tex")
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{r}\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("files", [{"output": f"r.{kind}"} for kind in ("json", "csv", "md", "tex")])
def test_a_report_replaces_a_report_and_nothing_else(write, files):
    (path := Path(files["output"])).write_text("my thesis")
    with pytest.raises(FacebenchError, match="--overwrite"):
        write(**files)
    assert path.read_text() == "my thesis"
    write(**files, overwrite=True)
    first = path.read_bytes()
    write(**files)
    assert path.read_bytes() == first


def test_a_bad_destination_is_refused_before_any_model_is_opened():
    Path("file").touch()
    for files, message in [
        ({"output": "r.xlsx"}, "ends in"),
        ({"html": "."}, "is a folder"),
        ({"figures": "file"}, "is a file"),
    ]:
        with pytest.raises(FacebenchError, match=message):
            facebench.report("missing.onnx", **files)


def test_a_runs_page_is_whole_and_its_plots_come_as_pdf(trained):
    for _ in range(2):
        facebench.report(trained, far=0.01, html="r.html", figures="plots")
    kinds = [f"{test}-{kind}" for test in ("identities", "heldout") for kind in ("roc", "cmc", "scores")]
    kinds += ["heldout-groups", "training-loss", "training-margins"]
    assert {path.stem for path in Path("plots").iterdir()} == set(kinds)
    assert all(b"/Type3" not in path.read_bytes() for path in Path("plots").iterdir())
    page = Page(Path("r.html").read_text())
    assert all(source.startswith("data:image/") for source in page.sources) and "personal data" in page.text
    assert sum("svg" in source[:20] for source in page.sources) == len(kinds)


def test_the_page_shows_the_worst_pairs_with_their_own_faces(drawn):
    crops = crops_of(drawn.manifest)
    keys, person = list(crops), pd.factorize(np.array([key.split("/")[0] for key in crops]))[0]
    rng = np.random.default_rng(0)
    vectors = unit(rng.normal(size=(40, 16))[person] + rng.normal(0, 0.5, (len(keys), 16)))
    facebench.report(save_embeddings("e.parquet", keys, vectors), on=drawn.manifest, html="r.html")
    scores, same = vectors @ vectors.T, person[:, None] == person
    sections = Path("r.html").read_text().split("<details")[1:]
    for section, badness in zip(
        sections, (np.where(same, -scores, -2), np.where(same, -2, scores)), strict=True
    ):
        worst, page = np.unravel_index(badness.argmax(), badness.shape), Page(section.split("</figure>")[0])
        assert f"{scores[worst]:.3f}" in page.text
        shown = sorted((keys[at] for at in worst), key=page.text.index)
        for key, source in zip(shown, page.sources, strict=True):
            face = np.array(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))), float)
            assert min(crops, key=lambda other: np.abs(crops[other] - face).mean()) == key
