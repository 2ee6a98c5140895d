"""Draws 36,799 synthetic faces of 2,600 people, for long-tail.toml: python draw_long_tail.py FOLDER"""

import sys
from pathlib import Path

import facebench
from facebench.synthetic.dataset import write_faces

folder = Path(sys.argv[1])
write_faces(folder / "faces", folder / "landmarks.txt", [7 + 3000 // (n + 4) for n in range(2600)])
made = facebench.prepare(folder / "faces", folder / "faces.parquet", landmarks=folder / "landmarks.txt")
print(f"export LONG_TAIL={made.manifest.resolve()}")
