import io
import os
import sys
from pathlib import Path

from facebench.cli.main import main


def run_command(arguments, cache, largest_file):
    import resource

    os.environ["FACEBENCH_CACHE"] = cache
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    sys.stdout = sys.stderr = said = io.StringIO()
    if largest_file:  # writes then fail as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1]))
    try:
        main(arguments)
    except SystemExit as ended:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        Path("said.txt").write_text(said.getvalue())
        os._exit(ended.code)  # multiprocessing would wait for the idle workers of the command's pool
