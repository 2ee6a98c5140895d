"""What `curate` finds with its defaults: on LFW, on LFW with planted faults, and on CFP against LFW.

python benchmarks/curate.py LFW_PHOTOS CFP_REC DETECTOR.onnx WORK_FOLDER MODEL [--preprocess NAME] [--seed N]

CFP_REC holds names.txt, whose line i names label i. The names only score the result.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

import facebench

STRANGERS, COPIES, HALVED, JOINED = 600, 500, 40, 40


def relabelled(frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """With the column `planted`: people with one image become strangers; others are halved, or joined."""
    frame, sizes = frame.assign(planted=None), frame.identity.value_counts().sort_index()
    rich = rng.permutation(sizes.index[sizes.between(8, 20)].tolist())
    halved, hosts, guests = np.split(rich[: HALVED + 2 * JOINED], [HALVED, HALVED + JOINED])
    lone = frame.index[frame.identity.isin(rng.choice(sizes.index[sizes == 1], STRANGERS, replace=False))]
    homes = rng.choice(sizes.index[sizes >= 4].difference([*halved, *hosts, *guests]), STRANGERS)
    for name in halved:
        frame.loc[frame.index[frame.identity == name][::2], ["identity", "planted"]] = f"{name} again", "half"
    for host, guest in zip(hosts, guests, strict=True):
        frame.loc[frame.identity.isin([host, guest]), ["identity", "planted"]] = host, "joined"
    frame.loc[lone, "identity"], frame.loc[lone, "planted"] = homes, "stranger"
    return frame


def resave(photos: Path, folder: Path, rng: np.random.Generator) -> None:
    """At 0.5 to 1.5 times the size and JPEG quality 30 to 90; half are mirrored."""
    for photo in rng.choice(sorted(photos.glob("*/*.jpg")), COPIES, replace=False):
        image = Image.open(photo)
        image = image.resize((round(image.width * rng.uniform(0.5, 1.5)),) * 2)
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        image = ImageOps.mirror(image) if rng.random() < 0.5 else image
        image.save(folder / photo.parent.name / f"copy-{photo.name}", quality=int(rng.integers(30, 91)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("lfw", "cfp", "detector", "work", "model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--preprocess")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    work, rng = arguments.work, np.random.default_rng(arguments.seed)

    def curated(manifest: object, **options: object) -> pd.DataFrame:
        result = facebench.curate(
            manifest, model=arguments.model, preprocess=arguments.preprocess, overwrite=True, **options
        )
        print(f"{result.manifest.name}: dropped {result.dropped}; {result.thresholds}", flush=True)
        return pd.read_parquet(result)

    lfw = facebench.prepare(arguments.lfw, work / "lfw.parquet", detector=arguments.detector)
    plain, source = curated(lfw), pd.read_parquet(lfw)
    print(
        f"  listed: {plain[plain.dropped.isna()].groupby('finding').identity.nunique().to_dict()} identities"
    )

    relabelled(source, rng).to_parquet(work / "relabelled.parquet")
    frame = curated(work / "relabelled.parquet")
    strangers, rest = frame[frame.planted == "stranger"], frame[frame.planted != "stranger"]
    hosts = rest[rest.identity.isin(strangers.identity)]
    halves = frame[frame.finding == "same person as another identity"].identity.str.removesuffix(" again")
    halved = set(frame.identity[frame.planted == "half"].str.removesuffix(" again"))
    joined = frame.identity[(frame.planted == "joined") & (frame.finding == "second person")].nunique()
    for name, rows in (("strangers", strangers), ("their hosts", hosts), ("all but strangers", rest)):
        print(f"  {name}: dropped {rows.dropped.notna().mean():.2%}, found {rows.finding.notna().mean():.2%}")
    print(f"  listed {len(set(halves) & halved)} of {HALVED} halved, and {joined} of {JOINED} joined")

    resave(arguments.lfw, work / f"copies-{arguments.seed}", rng)
    copies = facebench.prepare(
        work / f"copies-{arguments.seed}",
        work / f"copies-{arguments.seed}.parquet",
        detector=arguments.detector,
    )
    both = pd.concat([source, pd.read_parquet(copies)], ignore_index=True)
    both.attrs = source.attrs
    both.to_parquet(work / "copied.parquet")
    gone = curated(work / "copied.parquet").set_index("key").dropped.fillna("").str.startswith("duplicate")
    planted = both.key[len(source) :]
    found = gone[planted].to_numpy() | gone[planted.str.replace("copy-", "")].to_numpy()
    print(f"  copies found {found.mean():.1%}")

    frame = curated(facebench.prepare(arguments.cfp, work / "cfp.parquet"), against=lfw)
    names = [
        name.strip().replace(" ", "_").lower()
        for name in (arguments.cfp / "names.txt").read_text().splitlines()
    ]
    shared = set(names) & set(source.identity.str.lower())
    matches = frame[frame.dropped == "in a test set"].drop_duplicates("identity")
    removed = {names[int(row.identity)]: row.clashed_with.split("/")[0] for row in matches.itertuples()}
    missed, others = shared - removed.keys(), sorted(removed.keys() - shared)
    print(f"  {len(shared) - len(missed)} of {len(shared)} who share a name; missed: {missed}")
    print(f"  {len(others)} others:", ", ".join(f"{name} = {removed[name]}" for name in others))


if __name__ == "__main__":
    main()
