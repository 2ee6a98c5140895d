"""A study file, read and checked as far as it can be without the images."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch

from facebench.errors import FacebenchError, check_choice, check_range
from facebench.losses.catalogue import canonical_name
from facebench.losses.creation import build
from facebench.runtime.files import as_stored
from facebench.runtime.plugins import is_plugin
from facebench.runtime.toml import plain_name, read_toml
from facebench.splits.split import check_options, parse_fraction, split
from facebench.studies.axes import (
    TOP_KEYS,
    Arm,
    Options,
    check_size,
    labelled,
    points,
    read_arms,
    read_training,
    training_options,
)
from facebench.studies.datasets import Source
from facebench.studies.exams import OWN_ROLES, Exam, read_exams
from facebench.studies.reading import as_list, as_table, checked, option_kinds, within
from facebench.training.config import TrainConfig, preset_as_of
from facebench.training.options import default_preset, settle
from facebench.training.outcome import identify_recipe

KEYS = (*TOP_KEYS, "prepare", "split", "train", "tests")
SPLIT_OPTIONS = option_kinds(split, without=["uniform_frac", "overwrite"])
DEFAULT_FRACTIONS = ["1/4", "1/2", 1]
DEFAULT_SEEDS = 3


@dataclass(frozen=True)
class Variant:
    """A line of the tables: an arm, at one point of the axes that all losses share."""

    arm: Arm
    setting: Options  # that point. Only variants with the same one are compared.
    split_options: Options
    train_options: Options
    recipe: TrainConfig
    stamp: Options  # all that decides its training, but for the images and the seed
    axes: Options  # every axis of the study, with None for those of other losses

    @property
    def name(self) -> str:
        return labelled(self.arm.name, self.setting)


@dataclass(frozen=True)
class Design:
    title: str
    source: Source
    train_on: Source | None  # with it, the source's splits are tests
    variants: list[Variant]
    baseline: str  # an arm's name
    fractions: list[Fraction | None]  # [None] for no split
    seeds: list[int]
    exams: list[Exam]
    begun_by: str  # the version of facebench whose presets it has


def read_design(path: Path, changes: Options, device: str, begun_by: str) -> Design:
    document = read_toml(path, 'losses = ["cosface", "adacm"]')
    with within(str(path)), torch.random.fork_rng([]):
        for name, value in as_stored(changes).items():
            _change(document, name, value)
        as_table(document, KEYS)
        for key, example in (("source", '"FOLDER_OR_MANIFEST"'), ("losses", '["cosface", "adacm"]')):
            if key not in document:
                raise FacebenchError(f"Add a line such as {key} = {example}, above the first [table].")
        with within("seeds"):
            seeds = _read_seeds(document.get("seeds", DEFAULT_SEEDS))
        fractions = _read_fractions(document)
        variants = _read_variants(document, path.parent, device, begun_by, len(seeds) * len(fractions))
        names = list(dict.fromkeys(variant.arm.name for variant in variants))
        baseline = checked("baseline", document.get("baseline", names[0]), str)
        if len(alike := [name for name in names if canonical_name(name) == canonical_name(baseline)]) == 1:
            baseline = alike[0]
        check_choice("baseline", baseline, names)

        with within("source and [prepare]"):
            preparing = as_table(document.get("prepare", {}))
            given = document["source"]
            source = Source.read(
                preparing | (given if isinstance(given, dict) else {"source": given}), path.parent
            )
        with within("train_on"):
            train_on = Source.read(document["train_on"], path.parent) if "train_on" in document else None
        if train_on and fractions == [None]:
            raise FacebenchError(
                "train_on is for scoring the splits as tests. Without a split, use `source`."
            )
        exams = read_exams(document.get("tests", {}), path.parent, source, splits_are_tests=bool(train_on))
        title = checked("title", document.get("title", path.stem), str)
    return Design(title, source, train_on, variants, baseline, fractions, seeds, exams, begun_by)


def _change(document: Options, name: str, value: Any) -> None:
    *tables, last = name.split(".")
    place = document
    for part in tables:
        place = place.setdefault(_as_spelt(part, place), {})
        if not isinstance(place, dict):
            raise FacebenchError(f"--set {name}: {part} is not a table.")
    if tables == ["train"] and last in ("epochs", "steps"):  # either replaces both, for every loss
        entries = document.get("losses")
        for table in [place, *(entries if isinstance(entries, list) else [])]:
            for limit in ("epochs", "steps") if isinstance(table, dict) else ():
                table.pop(_as_spelt(limit, table), None)
    key = _as_spelt(last, place)
    if tables == ["tests"] and value is False and key in place and plain_name(key) not in OWN_ROLES:
        del place[key]
    else:
        place[key] = value


def _as_spelt(name: str, table: Options) -> str:
    return next((key for key in table if plain_name(key) == plain_name(name)), plain_name(name))


def _read_seeds(value: Any) -> list[int]:
    if not isinstance(value, list):
        check_range("Their number", checked("Their number", value, int), 1)
        check_size(value)
        return list(range(value))
    for seed in as_list(value):
        check_range("A seed", checked("A seed", seed, int), 0, 2**63 - 1)
    if len(set(value)) < len(value):
        raise FacebenchError("A seed is given twice, and would count as two. Keep one.")
    return sorted(value)


def _read_fractions(document: Options) -> list[Fraction | None]:
    if document.get("split") is False:
        if "fractions" in document:
            raise FacebenchError("With split = false there are no fractions. Leave one of them out.")
        return [None]
    with within("fractions"):
        return [
            *sorted({parse_fraction(str(f)) for f in as_list(document.get("fractions", DEFAULT_FRACTIONS))})
        ]


def _try_loss(recipe: TrainConfig) -> None:
    """On made-up classes, which a user's own loss may not take: then its cells will tell."""
    try:
        build(recipe.loss, [2, 1], recipe.dim, recipe.loss_options, recipe.extras(1))
    except Exception as error:
        if isinstance(error, FacebenchError) or not is_plugin(recipe.loss):
            raise


def _read_variants(
    document: Options, base: Path, device: str, begun_by: str, cells_each: int
) -> list[Variant]:
    with within("[split]"):
        splitting = as_table(document.get("split") or {}, SPLIT_OPTIONS)
        split_points = points(splitting)
        for point in split_points:
            given = splitting | point
            check_options(**{name: checked(name, given[name], SPLIT_OPTIONS[name]) for name in given})
    with within("[train]"):
        shared = read_training(document.get("train", {}))
        train_points = points(shared)
    with within("losses"):
        arms = read_arms(document["losses"], shared)
    check_size(len(arms) * len(train_points) * len(split_points) * cells_each)

    variants, absent = [], {f"train.{name}": None for arm in arms for name in arm.axes}
    for train_point in train_points:
        for arm in arms:
            with within(labelled(arm.name, train_point)):
                options = training_options(arm, shared | train_point, base)
                options["preset"] = preset_as_of(begun_by, options.get("preset", default_preset(device)))
                recipe, settings, start = settle(options)
                _try_loss(recipe)
                stamp = identify_recipe(recipe, start) | {"machine": [settings.precision, settings.compile]}
            for split_point in split_points:
                setting = {f"split.{name}": value for name, value in split_point.items()}
                setting |= {f"train.{name}": value for name, value in train_point.items()}
                axes = absent | {f"train.{name}": value for name, value in arm.axes.items()} | setting
                variants.append(Variant(arm, setting, splitting | split_point, options, recipe, stamp, axes))
    settings_in_order = list(dict.fromkeys(labelled("", variant.setting) for variant in variants))
    return sorted(variants, key=lambda variant: settings_in_order.index(labelled("", variant.setting)))
