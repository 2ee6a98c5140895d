import itertools
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import facebench
from facebench.runtime.files import hash_json
from facebench.studies.design import read_design
from facebench.studies.plan import as_numbers

LOSS = "losses = ['cosface']\n"


def design(text, **changes):
    Path("faces").mkdir(exist_ok=True)
    Path("s.toml").write_text(text)
    return read_design(Path("s.toml"), changes, "cpu", facebench.__version__)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("loses = ['cosface']", "Did you mean 'losses'?"),
        ("", "losses = "),
        ("losses = []", "empty"),
        ("losses = ['arcfase']", "Did you mean 'arcface'?"),
        ("losses = ['cosface', 'CosFace']", "Two are called 'cosface'"),
        ("losses = [{margin = 0.1}]", "names no loss"),
        ("losses = [{loss = 'arcface', margin = [0.5, 28.6]}]", "radians"),
        ("losses = [{loss = 'cosface', margn = 0.1}]", "Did you mean 'margin'?"),
        ("losses = [{loss = 'cosface', margin = [0.1, 0.1]}]", "twice"),
        ("losses = [{loss = 'softmax', broadface = 64}]", "cosine classifier"),
        ("losses = ['os:system']", "runs no other"),
        (LOSS + "[train]\nbackbone = 'os:system'", "runs no other"),
        (LOSS + "[train]\nbackbone = 'iresnet-3'", "Did you mean 'iresnet34'"),
        ("losses = ['softmax']\n[train]\nmargin = [0.1, 0.2]", "option of softmax"),
        ("losses = [{loss = 'circle', lr = 1}]\n[train]\nlr = [1, 2]", "an axis of [train]"),
        (LOSS + "[train]\nepocs = 3", "Did you mean 'epochs'?"),
        (LOSS + "[train]\nseed = 3", "seeds = "),
        (LOSS + "[train]\nseeds = 3", "above the first [table]"),
        (LOSS + "[train]\nlr = 'fast'", "must be a number"),
        (LOSS + "baseline = 'circle'", "Choose from: cosface"),
        (LOSS + "seeds = [1, 1]", "twice"),
        (LOSS + "seeds = 0", "at least 1"),
        (LOSS + "seeds = 1_000_000_000", "the limit is"),
        (LOSS + "fractions = [25]", "between 0 and 1"),
        (LOSS + "fractions = [1]\nsplit = false", "no fractions"),
        (LOSS + "[split]\nper_identity = 2.5", "whole number"),
        (LOSS + "[split]\nshape = 'zipf'", "Choose from: power"),
        (LOSS + "[prepare]\ndetecter = 'x'", "Did you mean 'detector'?"),
        (LOSS + "[prepare]\nonly = 'missing.txt'", "missing.txt does not exist"),
        (LOSS + "train_on = '$NOT_SET_ANYWHERE/x'", "NOT_SET_ANYWHERE is not set"),
        (LOSS + "[tests.lfw]\nprotocol = 'pairs'", "pairs=PATH"),
        (LOSS + "[tests.lfw]\nprotocol = 'pairs=gone.txt'", "gone.txt does not exist"),
        (LOSS + "[tests.identities]\nshow = ['tar@0.5']", "Add it to `far`"),
        (LOSS + "[tests.identities]\nshow = ['rnak1']", "Did you mean 'rank1'?"),
        (LOSS + "[tests.identities]\nshow = ['accuracy']", "Unknown metric of identities"),
        (LOSS + "[tests.heldot]\nfar = 0.1", "Did you mean 'heldout'?"),
        (LOSS + "[tests]\nheldot = false", "Did you mean 'heldout'?"),
    ],
)
def test_a_mistake_is_named_before_any_work(cli, text, cause):
    Path("faces").mkdir()
    Path("s.toml").write_text("source = 'faces'\n" + text)
    refused = cli("study", "s.toml", "-o", "out")
    assert refused.code == 2 and cause in refused.err and "s.toml" in refused.err
    assert not Path("out").exists()


def test_paths_start_at_the_file_and_variables_at_the_caller(monkeypatch):
    for folder in ("plans/near", "here", "plans/$5"):
        Path(folder).mkdir(parents=True)
    Path("plans/s.toml").write_text(LOSS + "source = ['near', '${FACES}', '$$5']")
    monkeypatch.setenv("FACES", "here")
    paths = read_design(Path("plans/s.toml"), {}, "cpu", facebench.__version__).source.paths
    assert paths == [Path("plans/near"), Path("here"), Path("plans/$5")]


def test_spelling_does_not_change_a_cell():
    plain = design("source = 'faces'\n" + LOSS + "[train]\nbatch_size = 8\nscale = 64.0")
    saved = (
        "\ufeffSource = 'faces'\r\n\r\n[[Losses]]\r\nLoss = ' AM_Softmax'\r\n[TRAIN]\r\nBatch-Size = 8\r\n"
    )
    other = design(saved + "[TRAIN.loss-options]\r\nscale = 64\r\n")
    assert len({hash_json(as_numbers(each.variants[0].stamp)) for each in (plain, other)}) == 1


@pytest.mark.parametrize(("preset", "name"), [("cpu-0.5", "a02b65c93a83dab9"), ("cpu", "e0822dd308cf2d2a")])
def test_a_cell_keeps_its_name_from_one_version_to_the_next(preset, name):
    """Stored studies are found by this. A new option must leave it as it is while it has its default."""
    (variant,) = design("source = 'faces'\n" + LOSS, **{"train.preset": preset}).variants
    assert hash_json(as_numbers(variant.stamp))[:16] == name


def test_changes_override_the_file():
    text = "source = 'faces'\n" + LOSS + "[Train]\nEpochs = 9\n[tests.Mine]\non = 'faces'\nfar = 0.1"
    changed = design(text, **{"train.steps": 5, "seeds": [7], "tests.mine.far": 0.01, "tests.heldout": False})
    assert (changed.variants[0].recipe.total_steps(100), changed.seeds) == (5, [7])
    assert {exam.name: exam.scoring.choices.fars for exam in changed.exams} == {
        "identities": [],
        "Mine": [0.01],
    }


numbers = st.lists(st.sampled_from([0.1, 0.2, 0.25, 0.4]), min_size=1, max_size=3, unique=True)


@settings(max_examples=15)
@given(numbers, numbers, numbers)
def test_the_grid_is_the_product_of_its_axes(margins, rates, exponents):
    losses = f"losses = ['softmax', {{loss = 'cosface', margin = {margins}}}]"
    made = design(
        f"source = 'faces'\n{losses}\n[train]\nlr = {rates}\n[split]\nexponent = {exponents}"
    ).variants
    found = [(v.recipe.loss_options.get("margin"), v.recipe.lr, v.split_options["exponent"]) for v in made]
    assert sorted(found, key=str) == sorted(itertools.product([None, *margins], rates, exponents), key=str)
    assert len({variant.name for variant in made}) == len(made)


KEYS = [
    *("title", "source", "train_on", "losses", "baseline", "fractions", "seeds", "prepare", "split", "train"),
    *("tests", "prepare.detector", "prepare.label_column", "split.shape", "split.seed", "train.init"),
    *("train.margin", "train.backbone", "train.preset", "train.validate", "train.loss_options", "train.dim"),
    *(
        "tests.heldout",
        "tests.heldout.on",
        "tests.heldout.far",
        "tests.heldout.show",
        "tests.heldout.protocol",
    ),
]
leaves = (
    st.booleans()
    | st.integers(-1, 3)
    | st.floats()
    | st.sampled_from(["", "faces", "cosface", "$", "\0", "a/b@1"])
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["loss", "source", "name"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=600)
@given(st.sampled_from(KEYS), values)
def test_any_value_is_read_or_refused_with_a_message(key, value):
    try:
        made = design("source = 'faces'\n" + LOSS, **{key: value})
    except facebench.FacebenchError as error:
        assert str(error).startswith("s.toml: ")
    else:
        assert made.baseline in {variant.arm.name for variant in made.variants}


def test_a_dry_run_sizes_photos_without_aligning_or_writing(drawn, cli):
    Path("s.toml").write_text(
        f"source = '{drawn.faces}'\nlosses = ['cosface', 'adacm']\n[split]\nper_identity = 5"
    )
    before = set(Path().rglob("*"))
    planned = cli(
        "study", "s.toml", "--dry-run", "--set", "train.epochs=2", "--set", "train.batch_size=10", "--json"
    ).json()
    images = facebench.inspect(drawn.split, check="none").roles["train"]["images"]
    assert len(planned["cells"]) == planned["estimate"]["runs"] == 18
    assert {cell["steps"] for cell in planned["cells"]} == {2 * (images // 10)}
    assert planned["estimate"]["seconds"] > 0 and planned["estimate"]["disk_bytes"] > 18 * 4 * 128 * 3840
    shown = cli("study", "s.toml", "--dry-run").out
    assert shown.count("3 to run") == 6 and "They take about" in shown and set(Path().rglob("*")) == before


def test_the_baseline_is_the_one_named():
    text = (
        "source = 'faces'\nlosses = [{name = 'AdaCM', loss = 'adacm', broadface = 8}, 'adacm', 'cosface']\n"
    )
    assert [design(text, baseline=name).baseline for name in ("AdaCM", "adacm", "AM-softmax")] == [
        "AdaCM",
        "adacm",
        "cosface",
    ]


def test_shrinking_reaches_every_loss_and_test():
    text = "source = 'faces'\nlosses = [{loss = 'arcface', epochs = 50}]\n[tests.LFW]\non = '$UNSET_HERE'"
    shrunk = design(text, **{"train.steps": 5, "tests.lfw": False})
    assert shrunk.variants[0].recipe.total_steps(100) == 5 and len(shrunk.exams) == 2
