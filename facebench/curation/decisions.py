"""The file in which the review page saves what a user decided."""

import json
from pathlib import Path

from facebench.errors import FacebenchError
from facebench.sources.lists import check_list

FORMAT_VERSION = 1
SPLIT_IDENTITY = "same person as another identity"


def actions_for(kind: str) -> tuple[str, ...]:
    return ("keep", "merge", "drop") if kind == SPLIT_IDENTITY else ("keep", "drop")


class Decisions:
    def __init__(self, path: Path | None) -> None:
        self.entries: list[dict[str, str]] = []
        self._actions: dict[tuple[str, str], str] = {}
        if path:
            self._read(path)
        self.unused = set(self._actions)

    def take(self, kind: str, subject: str) -> str | None:
        self.unused.discard((kind, subject))
        return self._actions.get((kind, subject))

    def _read(self, path: Path) -> None:
        try:
            document = json.loads(check_list(path).read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise FacebenchError(f"{path} is from a later facebench. Upgrade facebench.")
            for entry in document["decisions"]:
                kind, subject, action = (str(entry[name]) for name in ("finding", "subject", "action"))
                if (
                    action not in actions_for(kind)
                    or self._actions.setdefault((kind, subject), action) != action
                ):
                    raise FacebenchError(
                        f"In {path}, '{subject}' must have one action, of {', '.join(actions_for(kind))}."
                    )
                self.entries.append({"finding": kind, "subject": subject, "action": action})
        except (ValueError, KeyError, TypeError, RecursionError):
            raise FacebenchError(
                f"{path} is not a file of decisions. Save one from `curate --html`."
            ) from None
