"""One job, in a worker process: train, then score."""

import errno
import os
import shutil
import traceback
from contextlib import redirect_stderr, redirect_stdout

import torch
from filelock import FileLock

from facebench.embed.model import ModelOptions
from facebench.embed.torch_model import RunModel
from facebench.errors import DivergedError, FacebenchError
from facebench.manifest.images import CropMemo, ImageReader
from facebench.manifest.store import read_manifest
from facebench.results.curves import training_of
from facebench.results.findings import Findings
from facebench.runs.run import Run
from facebench.runtime.files import as_stored
from facebench.studies.cell_folder import Scores, write_scores
from facebench.studies.plan import Job, Sitting
from facebench.training.options import settle
from facebench.training.outcome import identify_recipe
from facebench.training.train import train

MEMO_BYTES = 256 << 20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def work(job: Job, device: str, threads: int) -> None:
    """A failure is written to the job's folder, not raised, unless every job would meet it."""
    if threads != torch.get_num_threads():  # a Ray worker may have started for another task
        torch.set_num_threads(threads)
    ImageReader.memo = ImageReader.memo or CropMemo(MEMO_BYTES)
    if ":" in device:
        torch.cuda.set_device(device)
    folder = job.folder
    folder.path.mkdir(parents=True, exist_ok=True)
    # The worker of a study that was killed may still be saving its checkpoint.
    with FileLock(folder.path / ".lock"), folder.log.open("a", 1, "utf-8") as log:
        folder.failure_file.unlink(missing_ok=True)
        try:
            with redirect_stdout(log), redirect_stderr(log):
                _check_unchanged(job)
                if not job.trained:
                    train(job.data.path, folder.run, device=device, devices=1, **job.options)
                Run(folder.run).checkpoint_file.unlink(missing_ok=True)
                for sitting in job.unscored:
                    write_scores(sitting.file, _score(job, sitting, device))
            shutil.rmtree(folder.cache, ignore_errors=True)
        except DivergedError as error:
            folder.fail(str(error).partition(". ")[0] + ".", diverged=True)  # its remedy is for `train`
        except FacebenchError as error:
            folder.fail(str(error))
        except Exception as error:  # a user's own loss may raise anything
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise
            traceback.print_exc(file=log)
            folder.fail(f"{type(error).__name__}: {error}")
            if device.startswith("cuda"):  # whose errors stick to a process, and would fail its later jobs
                os._exit(1)


def _check_unchanged(job: Job) -> None:
    """Or the folder would be named by one content and hold another."""
    recipe, _, start = settle(job.options | {"seed": None})
    changed = ["its code or first weights"] * any(
        job.stamp[name] != value for name, value in identify_recipe(recipe, start).items()
    )
    sets = {data.path: data for data in (job.data, *(data for each in job.unscored for data in each.on))}
    changed += [str(path) for path in sets if read_manifest(path).content_hash != sets[path].content_hash]
    if changed:
        raise FacebenchError(f"Since the study began, {changed[0]} changed. Give the command again.")


def _score(job: Job, sitting: Sitting, device: str) -> Scores:
    options = ModelOptions(device, backbone=job.recipe.backbone, precision=sitting.scoring.precision)
    model = RunModel(job.folder.run, options)
    model.cache_root = job.folder.cache  # many models' embeddings would fill the user's own
    test, found = (
        sitting.scoring.bind([data.path for data in sitting.on], model.trained_on),
        Findings(for_plots=False),
    )
    protocol = sitting.scoring.protocol.partition("=")[0]
    found.add(job.folder.path.name, model, protocol, test, sitting.scoring.flip)

    record = Run(job.folder.run).record()
    notes = [*test.notes, *(note.removeprefix(f"{protocol}: ") for note in found.notes)]
    if skipped := record["outcome"].get("skipped"):
        notes.append(f"Training skipped {len(skipped):,} images that are not readable crops.")
    if not record["training_known"]:
        notes.append("Training started from weights whose images are not known, and may be in this test.")
    facts = {
        "notes": notes,
        "curves": found.curves,
        "training": training_of(job.folder.run),
        "seconds": record["outcome"]["seconds"],
        **{name: record[name] for name in ("acceleration", "versions")},
    }
    return Scores(found.measured, as_stored(facts))
