import os
import sys
import types
from pathlib import Path

import pytest

from facebench import FacebenchError
from facebench.runtime import progress as progress_module
from facebench.runtime.files import atomic, exclusive
from facebench.runtime.plugins import code_hash
from facebench.runtime.workers import fan_out


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    Path("out").mkdir()
    Path("out/a").write_text("old")
    with pytest.raises(OSError, match="full"), atomic(Path("out/a")) as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert [(p.name, p.read_text()) for p in Path("out").iterdir()] == [("a", "old")]


def test_a_folder_has_one_writer():
    with exclusive(Path("out")), pytest.raises(FacebenchError, match="Another"), exclusive(Path("out")):
        pass


def test_work_runs_in_other_processes():
    results = list(fan_out(lambda n: (n * n, os.getpid()), range(6), workers=2))
    assert sorted(square for square, _ in results) == [0, 1, 4, 9, 16, 25]
    assert os.getpid() not in {pid for _, pid in results}


def test_a_dead_worker_is_an_error_not_a_hang():
    with pytest.raises(FacebenchError, match="worker process died"):
        list(fan_out(os._exit, [1, 1], workers=2))


def test_progress_in_a_log_is_plain_lines_with_an_eta(monkeypatch, capsys):
    monkeypatch.setattr(progress_module, "LOG_EVERY_SECONDS", 0)
    with progress_module.progress("Work [x]", 2000, 500) as advance:
        advance(500)
        advance(500, "loss 1")
    out, err = capsys.readouterr()
    assert out == "" and "\x1b" not in err
    assert err.splitlines()[-1].startswith("Work [x] 1,500/2,000, ETA 0:00:") and "loss 1" in err


def test_workers_follow_a_change_of_folder(monkeypatch):
    for name in ("one", "other"):
        Path(name).mkdir()
        monkeypatch.chdir(name)
        assert list(fan_out(os.path.abspath, ["a", "b"], 2)) == [str(Path.cwd() / file) for file in "ab"]


@pytest.mark.parametrize(
    ("before", "after", "matters"),
    [
        ("import e as", "import pi as", True),
        ('["m"] = 1', '["m"] = 2', True),
        ("LIMIT = 1", "LIMIT = 2", True),
        ("update(s=1)", "update(s=2)", True),
        ("Mine.x = 1", "Mine.x = 2", True),
        (", tau", ", inf", False),
        ("other = 1", "other = 2", False),
        ("LIMIT = 7", "LIMIT = 8", False),
    ],
)
def test_a_codes_hash_follows_all_that_it_uses(monkeypatch, before, after, matters):
    source = (
        'from math import e as base, tau\nOPTIONS = {}\nOPTIONS["m"] = 1\nOPTIONS.update(s=1)\nif True:\n'
        "    LIMIT = 1\nclass Mine:\n    all = (base, OPTIONS, LIMIT)\nMine.x = 1\nother = 1\n"
        'if __name__ == "__main__":\n    LIMIT = 7\n'
    )
    hashes = set()
    for number, text in enumerate((source, source.replace(before, after))):
        (path := Path(f"hashed{number}.py").resolve()).write_text(text)
        monkeypatch.setitem(sys.modules, "hashed", module := types.ModuleType("hashed"))
        module.__file__ = str(path)
        hashes.add(code_hash("hashed:Mine"))
    assert len(hashes) == 1 + matters and None not in hashes
