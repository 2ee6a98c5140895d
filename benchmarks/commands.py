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
from functools import cache, partial
from pathlib import Path

import baselines
from harness import Timing, time_command, time_python

SIZES = ("small", "usual", "large")
SECONDS_TO_REPEAT = 2.5  # a quicker measurement is the median of three
SECONDS_TO_TRY_THE_API = 45  # from here on it differs from the CLI by less than the noise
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
def time_baseline(
    pythons: tuple[str, ...], name: str, source: Path, *more: object
) -> tuple[float, float] | None:
    """The seconds of its process, and of its work alone. None if no interpreter has its libraries."""
    probe = "import " + ", ".join(baselines.NEEDS[name])
    for python in pythons:
        if not subprocess.run([python, "-c", probe], capture_output=True).returncode:
            script = partial(time_python, baselines.__file__, name, source, python=python)
            peer = measured(lambda folder, script=script: script(folder, *more))
            work, untimed = json.loads(peer.stdout.splitlines()[-1])
            return peer.seconds + untimed, work + untimed
    return None


def warm(source: Path) -> None:
    """Or whichever runs first would fill the page cache for the others."""
    for path in source.rglob("*") if source.is_dir() else [source]:
        if path.is_file():
            with path.open("rb") as file:
                while file.read(1 << 22):
                    pass


def time_case(command: str, case: dict, pythons: tuple[str, ...]) -> list[str]:
    sources = [case["source"]] * bool(case["source"])

    def options(folder: Path) -> dict:
        return {
            name: folder / value if name == "output" else value for name, value in case["options"].items()
        }

    def flags(folder: Path) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in options(folder).items()]

    def as_json(folder: Path) -> str:
        return json.dumps([sources, options(folder)], default=str)

    for source in [*sources, *case["baseline"][1:2]]:
        warm(source)
    cli = measured(lambda folder: time_command(command, *sources, *flags(folder)))
    api = None
    if cli.seconds < SECONDS_TO_TRY_THE_API:
        api = measured(lambda folder: time_python("-c", CALL, command, as_json(folder), case["needs_torch"]))
    call, columns = float(api.stdout) if api else cli.seconds, [f"{cli.seconds:.2f}", "", "", "", "", "", ""]
    columns[1:3] = f"{call:.2f}" * bool(api), f"{max(cli.peak_gb, api.peak_gb if api else 0):.2f}"
    if case["baseline"] and (peer := time_baseline(pythons, *case["baseline"])):
        columns[3:6] = f"{peer[0]:.2f}", f"{peer[0] / cli.seconds:.1f}x", f"{peer[1] / call:.1f}x" * bool(api)
    columns[6] = f"{case['limit'] / call:.0%}" if case["limit"] else ""
    return columns


def show(job: str, size: str, columns: list[str]) -> None:
    print(f"{job:<18}{size:>10}" + "".join(f"{text:>8}" for text in columns).rstrip(), flush=True)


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
        show("job", "size", ["CLI s", "API s", "GB", "peer s", "CLI", "API", "limit"])
        for name, size, case in cases:
            show(name, f"{size:,}", time_case(name.split()[0], case, (sys.executable, *arguments.peers)))


if __name__ == "__main__":
    main()
