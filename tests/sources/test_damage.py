"""Every parser, fed cut and corrupted input, gives a manifest that can be read or one clear error."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from tests.datasets import (
    FILES,
    IMAGES,
    LABELS,
    MAGIC,
    damaged,
    msceleb_lines,
    payload,
    plain_records,
    samples,
    write,
    write_files,
    write_hf,
    write_rec,
    write_tar,
    write_zip,
)

RECORDS = [
    *plain_records(images=[IMAGES[0].ljust(400) + MAGIC, *IMAGES[1:]], first_key=1),
    (0, payload([7, 10], 0)),
]
LST = "".join(f"1\t{key}\t{key[0]}" + "\t1\t2\t30\t40" + "\t5.5" * 10 + "\n" for key in FILES)
CSV = "path,label,split\n" + "".join(
    f'{key},"{key[0]}",{["train", "test"][key[0] == "2"]}\n' for key in FILES
)
BOX = json.dumps(
    {
        "bounding_box": dict.fromkeys(["x", "y", "width", "height"], 9),
        "landmarks": {n: {"x": 1, "y": 2} for n in "012"},
    }
)
JSON_SAMPLES = {
    f"{n}{s}": d for n in range(6) for s, d in ((".png", IMAGES[n]), (".json", b'{"label": %d}' % LABELS[n]))
}
ARRAYS = [np.frombuffer(image, np.uint8) for image in IMAGES]

# Each builds a source, and gives it with the file to damage.
SOURCES = {
    "rec": lambda: (write_rec("s", RECORDS), Path("s/train.rec")),
    "rec without an index": lambda: (write_rec("s", RECORDS, index=False), Path("s/train.rec")),
    "idx": lambda: (write_rec("s", RECORDS), Path("s/train.idx")),
    "property": lambda: (write_rec("s", RECORDS), write("s/property", "3,112,112\n6")),
    "lst of a pack": lambda: (write_rec("s", RECORDS), write("s/train.lst", LST)),
    "names": lambda: (write_rec("s", RECORDS), write("s/names.txt", "ann\nbob\ncy\n")),
    "zip": lambda: [write_zip(write("s/a.zip", b""))] * 2,
    "tar": lambda: [write_tar("s/a.tar", {"p" * 120 + key: data for key, data in FILES.items()})] * 2,
    "tgz": lambda: [write_tar("s/a.tgz")] * 2,
    "xz": lambda: [write_tar("s/a.tar.xz")] * 2,
    "webdataset": lambda: [write_tar("s/a.tar", samples())] * 2,
    "cls": lambda: (write_files("s", samples()), write("s/0001.cls", "0\n")),
    "json labels": lambda: (write_files("s", JSON_SAMPLES), Path("s/1.json")),
    "boxes": lambda: (write_files("s"), write("s/0/0.png.json", BOX)),
    "parquet": lambda: [write_hf("s/a.parquet", names=list("abc"), race=list("aabbcc"))] * 2,
    "msceleb": lambda: [write("s/a.tsv", "\n".join(msceleb_lines()))] * 2,
    "bin": lambda: [write("s/a.bin", pickle.dumps((IMAGES[:2] + ARRAYS[2:], [True, np.False_, 1]), 4))] * 2,
    "csv": lambda: [write(write_files("s") / "a.csv", CSV)] * 2,
    "lst": lambda: [write(write_files("s") / "a.lst", LST)] * 2,
    "manifest": lambda: [facebench.prepare(write_rec("s", RECORDS), "s/m.parquet").manifest] * 2,
}


@pytest.mark.parametrize("name", SOURCES)
def test_damage_is_never_a_traceback(name):
    source, file = SOURCES[name]()
    whole = file.read_bytes()
    assert facebench.prepare(source, "out/m.parquet", aligned=True).kept == 6

    @settings(max_examples=int(os.environ.get("FACEBENCH_FUZZ", 40)))
    @given(st.data())
    def check(data):
        shutil.rmtree("out", ignore_errors=True)
        file.write_bytes(data.draw(damaged(whole)))
        try:
            result = facebench.prepare(source, "out/m.parquet", aligned=True)
        except FacebenchError as error:
            assert len(str(error)) < 1000 and not Path("out/m.parquet").exists()
        else:
            assert facebench.inspect(result, check="all").kept == result.kept > 0

    check()
