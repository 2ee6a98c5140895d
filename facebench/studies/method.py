"""The paragraph that states a study's method. All in it comes from the cells that ran."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from facebench.results.rows import Row
from facebench.runtime.files import hash_json
from facebench.splits.allocation import Shape
from facebench.studies.axes import labelled
from facebench.studies.datasets import Data, Source
from facebench.studies.design import Design
from facebench.studies.gathering import Gathered
from facebench.studies.plan import Cell

HASH_DIGITS = 12
OF_THE_LOSS = ("preset", "loss", "loss_options", "seed")
# Options that do nothing without another.
NEEDS = {
    "compensate": lambda recipe: recipe["broadface"],
    "broadface_warmup": lambda recipe: recipe["broadface"],
    "per_identity": lambda recipe: recipe["sampler"] == "pk",
}
CURVES = {
    "power": "a power law of exponent {:g}",
    "exponential": "an exponential curve of steepness {:g}",
    "source": "the source's own sizes, to the power {:g}",
}
OFF = {"clip": 0, "accumulate": 1, "reweight": "none", "sample_rate": 1, "broadface": 0}


def describe_method(design: Design, source_hash: str, cells: list[Cell], found: Gathered) -> str:
    sentences = [
        *_data(design, source_hash, cells),
        *_training(design, cells),
        *_tests(design, found),
        *_failures(cells),
        *_statistics(design, found.differences),
    ]
    versions = _joined(
        f"facebench {f['versions']['facebench']} with PyTorch {f['versions']['torch']}" for f in found.facts
    )
    if versions:
        runs = hash_json(sorted({cell.job.folder.path.name for cell in cells}))[:HASH_DIGITS]
        used = _joined(machines(found.facts))
        sentences.append(f"We used {versions}, on {used}; the hash of the runs' contents is {runs}.")
    return " ".join(sentences)


def machines(facts: list[Row]) -> list[str]:
    used = (each["acceleration"] for each in facts)
    return list(dict.fromkeys(f"{u['device'].partition(':')[0].upper()} in {u['precision']}" for u in used))


def _data(design: Design, source_hash: str, cells: list[Cell]) -> list[str]:
    source = _named(design.source, source_hash)
    if design.fractions == [None]:
        return [f"Models were trained on {_sizes(cell.job.data for cell in cells)} of {source}."]
    options = [variant.split_options for variant in design.variants]
    curves = (Shape(each.get("shape", Shape.name), each.get("exponent", Shape.exponent)) for each in options)
    shares = (
        f"at uniform fractions of {_joined(map(str, design.fractions))}: that share of the identities has "
        "equally many images, and the others share the rest along "
        f"{_joined(CURVES[curve.name].format(curve.exponent) for curve in curves)}."
        if design.fractions != [1]
        else "with equally many images of each."
    )
    drawn = "For each seed we drew" if "seed" not in options[0] else "We drew"
    sentences = [
        f"{drawn} {_sizes(cell.split for cell in cells)} from {source}, {shares}",
        *["The identities, the number of images and the held-out images are the same at every fraction."]
        * (len(design.fractions) > 1),
    ]
    if design.train_on:
        data = cells[0].job.data
        sentences.append(
            f"These sets were the tests. Models were trained on {_sizes([data])} of "
            f"{_named(design.train_on, data.content_hash)}."
        )
    return sentences


def _named(source: Source, content_hash: str) -> str:
    only = f", the people of {source.options['only'].name}" if "only" in source.options else ""
    return f"{source.name} (content hash {content_hash[:HASH_DIGITS]}{only})"


def _training(design: Design, cells: list[Cell]) -> list[str]:
    recipes = {variant.name: dataclasses.asdict(variant.recipe) for variant in design.variants}
    active = {
        name: {
            option: value[:HASH_DIGITS] if option == "init" else value
            for option, value in recipe.items()
            if option not in OF_THE_LOSS
            and value not in (None, OFF.get(option))
            and NEEDS.get(option, bool)(recipe)
        }
        for name, recipe in recipes.items()
    }
    shared = {
        o: v for o, v in next(iter(active.values())).items() if all(a.get(o) == v for a in active.values())
    }
    losses = []
    for name, recipe in recipes.items():
        own = recipe["loss_options"] | {o: v for o, v in active[name].items() if o not in shared}
        own = {option: value for option, value in own.items() if value is not None}
        details = [recipe["loss"]] * (recipe["loss"] not in name.split()) + [_options(own)] * bool(own)
        losses.append(name + f" ({', '.join(details)})" * bool(details))
    sentences = [
        f"Training took {_span(cell.job.steps for cell in cells)} steps, with {_options(shared)}, and the "
        f"last weights were scored. The losses were {'; '.join(losses)}."
    ]
    if any(recipe["loss"] == "adacm" for recipe in recipes.values()):
        sentences.append("AdaCM is facebench's reconstruction from a description, not its authors' code.")
    paired = (
        "the same data and, unless their options differ in these, the same initial backbone and batch order"
    )
    seeds = f"seed{'s' * (len(design.seeds) > 1)} {_joined(map(str, design.seeds))}"
    return [*sentences, f"Each ran with {seeds}; for one seed, all losses had {paired}."]


def _tests(design: Design, found: Gathered) -> list[str]:
    sentences, results = [], found.results
    for exam in design.exams:
        if not (rows := [row for row in results if row["test"] == exam.name and row["group"] == "all"]):
            continue
        on = _joined(source.name for source in exam.on or [])
        facts = [f"the protocol {rows[0]['protocol']}" + f" on {on}" * bool(on)]
        facts += [f"the {role} rows"] if (role := exam.scoring.choices.role) else []
        for count, unit in (
            ("probes", "probes"),
            ("genuine", "genuine pairs"),
            ("impostor", "impostor pairs"),
        ):
            if counts := [
                row[count] for row in rows if count in row and row["variant"] == rows[0]["variant"]
            ]:
                facts.append(f"{_span(counts)} {unit}")
        if rules := _joined(row["rule"] for row in rows if row["far"] and "rule" in row):
            facts.append(f"the {rules} rule for thresholds")
        facts.append("each image's embedding added to its mirror's" if rows[0]["flip"] else "no mirroring")
        facts += [f"pooling by {rows[0]['pooling']}"] if "pooling" in rows[0] else []
        sentences.append(f"The test {exam.name} used {_joined(facts)}.")
    return sentences + [f"In the test {note}" for note in found.notes]


def _failures(cells: list[Cell]) -> list[str]:
    failed = Counter(cell.variant.name for cell in cells if not all(map(Path.exists, cell.files.values())))
    counts = _joined(f"{count} of {name}" for name, count in failed.items())
    return [f"Some cells failed ({counts}), and are left out of the means and tests."] * bool(failed)


def _statistics(design: Design, differences: list[Row]) -> list[str]:
    if len(design.seeds) < 2:
        return []
    sentences = [
        "We report means over seeds with 95% Student intervals, widened by a bootstrap over test identities "
        "where seeds share a test."
    ]
    if any(row["p"] is not None for row in differences):
        sentences.append(
            f"Differences from {design.baseline} are paired by seed, and Bonferroni-corrected for "
            f"{len(differences)} comparison{'s' * (len(differences) > 1)} at a family-wise level of 5%."
        )
    return sentences


def _sizes(sets: Iterable[Data]) -> str:
    sets = list(sets)
    return (
        f"{_span(d.images['train'] for d in sets)} images of {_span(d.identities for d in sets)} identities"
    )


def _span(numbers: Iterable[int]) -> str:
    numbers = sorted(numbers)
    return f"{numbers[0]:,}" + f" to {numbers[-1]:,}" * (numbers[-1] > numbers[0])


def _options(options: Row) -> str:
    return ", ".join(labelled("", {name: value}) for name, value in options.items())


def _joined(texts: Iterable[str]) -> str:
    *first, last = list(dict.fromkeys(texts)) or [""]
    return f"{', '.join(first)} and {last}" if first else last
