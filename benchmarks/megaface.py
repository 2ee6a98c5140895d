"""From a generated stand-in with MF2's names and counts to the three splits. No peer does this job.

python benchmarks/megaface.py

The 14 tars hold one small JPEG, made distinct by a serial number, and are listed without being aligned.
"""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import show, time_command, time_python
from PIL import Image

from facebench.sources import tar

IDENTITIES, IMAGES, ARCHIVES = 672_057, 4_753_320, 14


def generate(folder: Path) -> None:
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 1.4, IDENTITIES)
    counts = 3 + rng.multinomial(IMAGES - 3 * IDENTITIES, weights / weights.sum())
    Image.new("L", (112, 112), 128).save(jpeg := io.BytesIO(), "JPEG", optimize=True)
    folder.mkdir()
    serial = 2_000_000_000
    for part, people in enumerate(np.array_split(np.arange(IDENTITIES), ARCHIVES)):
        with (folder / f"identities_{part}.tar").open("wb") as archive:
            for person in people.tolist():
                place = b"identities_%d/%d@N00_identity_%d" % (part, 10_000_000 + person // 5, person % 5)
                for _ in range(counts[person]):
                    serial += 1
                    archive.write(
                        tar.entry(b"%s/%d_0.jpg" % (place, serial), jpeg.getvalue() + b"%d" % serial)
                    )
            archive.write(2 * tar.END)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        time_python(__file__, source := f"{scratch}/mf2")
        manifest = f"{scratch}/mf2.parquet"
        show("prepare", time_command("prepare", source, "--alignment", "none", "-o", manifest))
        show("inspect", time_command("inspect", manifest))
        for fraction in ("1/4", "1/2", "1"):
            result = (timing := time_command("split", manifest, "--uniform-frac", fraction)).json()
            facts = f"N {result['identities']:,}, Gini {result['imbalance']['gini']:.3f}"
            show(f"split at {fraction}", timing, facts)
        options = ["--uniform-frac", "1/4", "--identities", IDENTITIES, "--test-identities", 0]
        timing = time_command("split", manifest, *options, "-o", f"{scratch}/all.parquet")
        show(f"split with all {IDENTITIES:,} identities", timing, str(timing.json()["images"]))


if __name__ == "__main__":
    generate(Path(sys.argv[1])) if sys.argv[1:] else main()
