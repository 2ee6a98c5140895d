"""Every command, through the CLI and the API, at a small size, the usual one and ten times that.

python benchmarks/commands.py [--photos FOLDER --detector FILE] [--peers PYTHON ...] [--only JOB ...]

CLI is a whole process, beside the baseline's whole process. API is the call alone, beside the baseline's
work alone. "limit" is the share of the API's time that the hardware needs for the core of the job.
Each baseline runs in the first interpreter that has its libraries: this one, or one of --peers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import baselines
from harness import Timing, time_command, time_python

SIZES = ("small", "usual", "large")
SECONDS_TO_REPEAT = 2.5  # a quicker measurement is the median of three
HEADINGS = f"{'job':<19}{'size':>10}{'CLI s':>8}{'API s':>8}{'GB':>6}{'peer s':>9}{'CLI':>9}{'API':>9}  limit"
CALL = """
import facebench, json, sys, time, pandas
if sys.argv[3] == "True":
    import torch._dynamo
command, (arguments, options) = getattr(facebench, sys.argv[1]), json.loads(sys.argv[2])
start = time.perf_counter()
command(*arguments, **options)
print(time.perf_counter() - start)
"""


def measured(run) -> Timing:
    """`run` gets a new folder, which also holds the cache."""
    timings: list[Timing] = []
    while not timings or (len(timings) < 3 and timings[0].seconds < SECONDS_TO_REPEAT):
        os.sync()  # or this run would wait for the last one's files
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FACEBENCH_CACHE"] = f"{folder}/cache"
            timings.append(run(Path(folder)))
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


@cache
def interpreter_for(baseline: str, pythons: tuple[str, ...]) -> str | None:
    probe = "import " + ", ".join(baselines.NEEDS[baseline])
    return next(
        (p for p in pythons if not subprocess.run([p, "-c", probe], capture_output=True).returncode), None
    )


def time_case(command: str, case: dict, pythons: tuple[str, ...]) -> str:
    sources = [case["source"]] * bool(case["source"])

    def options(folder: Path) -> dict:
        return {
            name: folder / value if name == "output" else value for name, value in case["options"].items()
        }

    def flags(folder: Path) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in options(folder).items()]

    def as_json(folder: Path) -> str:
        return json.dumps([sources, options(folder)], default=str)

    cli = measured(lambda folder: time_command(command, *sources, *flags(folder)))
    api = measured(lambda folder: time_python("-c", CALL, command, as_json(folder), case["needs_torch"]))
    call, ratios = float(api.stdout), f"{'':>27}"
    if case["baseline"] and (python := interpreter_for(case["baseline"][0], pythons)):
        name, source, *more = case["baseline"]
        peer = measured(
            lambda folder: time_python(baselines.__file__, name, source, folder, *more, python=python)
        )
        work, untimed = json.loads(peer.stdout.splitlines()[-1])
        whole = peer.seconds + untimed
        ratios = f"{whole:9.2f}{whole / cli.seconds:8.1f}x{(work + untimed) / call:8.1f}x"
    limit = f"{case['limit'] / call:7.0%}" if case["limit"] else ""
    return f"{cli.seconds:8.2f}{call:8.2f}{max(cli.peak_gb, api.peak_gb):6.2f}{ratios}{limit}"


def list_cases(arguments: argparse.Namespace, folder: Path) -> list[tuple[str, int, dict]]:
    from jobs import JOBS, Store

    store, cases = Store(folder, arguments.seed, arguments.photos, arguments.detector), []
    for name, (make, sizes) in JOBS.items():
        for label, size in zip(SIZES, sizes, strict=False):
            wanted = label in arguments.sizes and name.startswith(tuple(arguments.only))
            if wanted and (case := make(store, size)):
                cases.append((name, size, vars(case) | {"limit": case.limit and case.limit()}))
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, help="folders of real photos, which are cut and scaled anew")
    parser.add_argument("--detector", type=Path, help="SCRFD's ONNX file, for those")
    parser.add_argument("--peers", nargs="+", default=[], metavar="PYTHON")
    parser.add_argument("--only", nargs="+", default=[""], metavar="JOB", help="such as split, or 'export p'")
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    parser.add_argument("--seed", type=int, default=0, help="of the inputs")
    parser.add_argument("--keep", type=Path, help="make the inputs here, and find them again")
    arguments = parser.parse_args()
    if bool(arguments.photos) != bool(arguments.detector):
        parser.error("--photos and --detector go together")
    with tempfile.TemporaryDirectory() as scratch:
        # In another process: the peak memory of this one would count towards that of its children.
        with ProcessPoolExecutor(1) as pool:
            cases = pool.submit(list_cases, arguments, arguments.keep or Path(scratch)).result()
        print(HEADINGS)
        for name, size, case in cases:
            line = time_case(name.split()[0], case, (sys.executable, *arguments.peers))
            print(f"{name:<19}{size:>10,}{line}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
