import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import facebench
from facebench.cli.main import main
from facebench.synthetic.dataset import write_faces

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("FACEBENCH_CACHE", str(tmp_path / ".cache"))
    monkeypatch.delenv("FACEBENCH_DETECTOR", raising=False)
    monkeypatch.chdir(tmp_path)


SHARED = Path(os.environ["FACEBENCH_TEST_DATA"]).resolve() if os.environ.get("FACEBENCH_TEST_DATA") else None


@pytest.fixture(scope="session")
def shared():
    """Real faces and weights. docs/development.md lists what the folder holds."""
    if SHARED is None:
        pytest.skip("FACEBENCH_TEST_DATA is not set")
    return SimpleNamespace(
        data=SHARED / "data",
        lfw=SHARED / "data/lfw",
        yunet=SHARED / "models/yunet_n.onnx",
        detector=SHARED / "models/scrfd_500m.onnx",
        recogniser=SHARED / "models/mobilefacenet.onnx",
    )


@pytest.fixture(scope="session")
def lfw_manifest(shared, tmp_path_factory):
    """Made once for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    output = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "lfw.parquet"
    with FileLock(f"{output}.lock"):
        return facebench.prepare(shared.lfw / "images", output, detector=shared.detector).manifest


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Forty synthetic people: photos, landmarks, manifest and a split. Tests must not change them."""
    folder = tmp_path_factory.mktemp("drawn")
    write_faces(folder / "faces", folder / "landmarks.txt", [7 + 60 // (n + 2) for n in range(40)])
    whole = facebench.prepare(folder / "faces", folder / "all.parquet", landmarks=folder / "landmarks.txt")
    quarter = facebench.split(whole, folder / "quarter.parquet", uniform_frac="1/4", per_identity=5)
    return SimpleNamespace(
        folder=folder,
        faces=folder / "faces",
        landmarks=folder / "landmarks.txt",
        manifest=whole.manifest,
        split=quarter.manifest,
    )


@pytest.fixture(scope="session")
def trained(drawn):
    return facebench.train(drawn.split, drawn.folder / "run", epochs=6, batch_size=32, device="cpu").run


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            code=ended.value.code, out=out, err=err, json=lambda: json.loads(out or pytest.fail(err))
        )

    return run
