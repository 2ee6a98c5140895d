"""The whole `prepare` command against insightface's default loop, on the same images and weights.

python benchmarks/prepare.py IMAGE_FOLDER DETECTOR.onnx [--peer-every N]
"""

import argparse
import shutil
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import cv2
from harness import show, time_command, time_python
from insightface.app import FaceAnalysis
from insightface.utils.face_align import norm_crop


def peer_rate(files: list[Path], pack: Path) -> float:
    """Images a second of the loop alone: the peer is not charged for starting, listing or writing."""
    warnings.simplefilter("ignore", FutureWarning)
    app = FaceAnalysis(str(pack), allowed_modules=["detection"])
    app.prepare(ctx_id=0)
    app.get(cv2.imread(str(files[0])))
    start = time.perf_counter()
    for file in files:
        image = cv2.imread(str(file))
        if faces := app.get(image):
            norm_crop(image, faces[0].kps)
    return len(files) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("detector", type=Path)
    parser.add_argument("--peer-every", type=int, default=1, help="time the peer on every Nth image")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        timings = []
        for repeat in range(3):
            output = f"{scratch}/{repeat}.parquet"
            timings.append(
                time_command("prepare", arguments.images, "--detector", arguments.detector, "-o", output)
            )
            result = timings[-1].json()
            show("facebench prepare", timings[-1], f"kept {result['kept']:,} of {result['images']:,}")
        call = "import facebench, sys; facebench.prepare(*sys.argv[1:3], detector=sys.argv[3])"
        api = time_python("-c", call, arguments.images, f"{scratch}/api.parquet", arguments.detector)
        show("facebench.prepare()", api)

        pack = Path(scratch, "pack")
        pack.mkdir()
        shutil.copy(arguments.detector, pack)
        files = sorted(arguments.images.glob("*/*.jpg"))[:: arguments.peer_every]
        theirs = peer_rate(files, pack)
    ours = result["images"] / statistics.median(timing.seconds for timing in timings)
    print(
        f"insightface {theirs:,.1f} images/s on {len(files):,}; facebench {ours:,.0f}: {ours / theirs:.1f}x"
    )


if __name__ == "__main__":
    main()
