"""Which models are scored on which tests."""

from collections.abc import Sequence

from facebench.embed.model import Model
from facebench.embed.ready import ReadyEmbeddings
from facebench.errors import FacebenchError, check_choice
from facebench.manifest.store import Manifest, read_manifest
from facebench.protocols import open_protocols
from facebench.protocols.base import TRAINED_ON, Choices, Protocol
from facebench.results.shelf import Shelf, Test
from facebench.runtime.files import PathLike


def plan_tests(
    models: dict[str, Model], on: Sequence[PathLike], protocols: dict[str, Protocol], choices: Choices
) -> tuple[dict[str, dict[str, Test]], list[str]]:
    """Each model's tests by their labels, and what a reader must know of those."""
    labelled = not protocols or any(not protocol.takes for protocol in protocols.values())
    if len(on) > 1 and labelled:
        raise FacebenchError(
            "identities and heldout take one manifest. Give --on once, or name other protocols."
        )
    plans: dict[str, dict[str, Test]] = {}
    for manifests, members in _manifests(models, on, choices.by, labelled):
        # Models that share their images get the same test: an image that any of them saw is no part of it.
        shelf = Shelf(manifests, [training for name in members for training in models[name].trained_on])
        wanted = protocols or open_protocols(
            _default_protocols(manifests, own_split=not on and not choices.role), choices
        )
        tests = {label: shelf.test_for(protocol) for label, protocol in wanted.items()}
        for name in members:
            plans[name] = tests
            for test in tests.values():
                if models[name].alignment is not None:
                    test.manifest.require_crops(models[name].alignment, name)

    every = [(label, test) for tests in plans.values() for label, test in tests.items()]
    notes = [f"{label}: {note}" for label, test in every for note in test.notes]
    for label in dict(every):
        if len({test.hash for other, test in every if other == label}) > 1:
            notes.append(
                f"{label}: the models were scored on different images or labels. Use --on to compare them."
            )
    if choices.by:
        columns = (
            name.lower()
            for _, test in every
            for name in test.manifest.table.column_names
            if name != TRAINED_ON
        )
        check_choice("column", choices.by, dict.fromkeys(columns))
        notes += [
            f"{label}: its images have no column '{choices.by}'."
            for label, test in every
            if not test.protocol.groups
        ]
    return plans, notes


def _manifests(
    models: dict[str, Model], on: Sequence[PathLike], by: str | None, labelled: bool
) -> list[tuple[list[Manifest], list[str]]]:
    """Manifests with the models to score on them: --on; else a run's own; else the first run's; else the
    rows of ready embeddings; else none, for protocols that bring their images."""
    if on:
        return [([read_manifest(path) for path in on], list(models))]
    first = next((model.trained_on[0] for model in models.values() if model.trained_on), None)
    groups: dict[str | None, tuple[list[Manifest], list[str]]] = {}
    for name, model in models.items():
        manifest = model.trained_on[0] if model.trained_on else first
        if manifest is None and isinstance(model, ReadyEmbeddings):
            own = model.as_manifest(by, labelled)
            earlier = (other for manifests, _ in groups.values() for other in manifests)
            manifest = next((other for other in earlier if model.fits(other, own)), own)
        group = manifest.content_hash if manifest and len(models) > 1 else None
        groups.setdefault(group, ([manifest] if manifest else [], []))[1].append(name)
    return list(groups.values())


def _default_protocols(manifests: list[Manifest], *, own_split: bool) -> list[str]:
    roles = {"identities": "test", "heldout": "val"} if own_split and manifests else {}
    return [name for name, role in roles.items() if len(manifests[0].kept(role))] or ["identities"]
