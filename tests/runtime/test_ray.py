"""A real Ray cluster on this machine."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest

import facebench
from facebench.embed import network
from tests.builders import save_noise
from tests.processes import working_here
from tests.studies.conftest import TINY

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="finds the workers in /proc")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # where Ray keeps a token
        small = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 100 << 20, "include_dashboard": False}
        yield ray.init("local", _node_ip_address="127.0.0.1", log_to_driver=False, **small).address_info[
            "gcs_address"
        ]
        ray.shutdown()


def killing_a_worker(halfway, action):
    killed, over = [], threading.Event()

    def watch():
        while not killed and not over.is_set():
            if halfway() and (busy := working_here("ray::_run_there")):
                os.kill(busy[0], signal.SIGKILL)
                killed.append(busy[0])
            time.sleep(0.005)

    (watcher := threading.Thread(target=watch)).start()
    try:
        result = action()
    finally:
        over.set()
        watcher.join()
    assert killed
    return result


def test_prepare(address, drawn):
    made = killing_a_worker(
        lambda: len(list(Path("m.crops").glob("*.pack"))) >= 20,
        lambda: facebench.prepare(drawn.faces, "m.parquet", landmarks=drawn.landmarks, ray=address),
    )
    assert made.content_hash == facebench.inspect(drawn.manifest, check="none").content_hash
    assert not list(Path("m.crops").glob("*.partial"))


def test_study(address, drawn):
    Path("ray_net.py").write_text(TINY)
    Path("s.toml").write_text(
        f"source = '{drawn.manifest}'\nlosses = ['cosface', 'adacm']\nfractions = ['1/4']\nseeds = 2\n"
        "[train]\nbackbone = 'ray_net:Net'\ndim = 16\nbatch_size = 16\nepochs = 8"
    )
    spread = killing_a_worker(
        lambda: len(list(Path("there").glob("cells/*/run/checkpoint.safetensors"))) == 2,
        lambda: facebench.study("s.toml", "there", ray=address),
    )
    here = facebench.study("s.toml", "here", device="cpu", workers=os.cpu_count())
    assert {cell["status"] for cell in spread.cells} == {"done"} and spread.results == here.results


def test_embedding(address, drawn, trained, monkeypatch):
    monkeypatch.setattr(network, "SHARD_IMAGES", 64)
    here = facebench.report(trained, protocol="identities", device="cpu").results
    monkeypatch.setenv("FACEBENCH_CACHE", "another")
    monkeypatch.setattr(network.Network, "_pool", None)  # so that it cannot be done in this process
    assert facebench.report(trained, protocol="identities", device="cpu", ray=address).results == here


def test_a_workers_complaint_is_one_message(address, trained, cli, monkeypatch):
    for n in range(8):
        save_noise(f"faces/{n % 2}/{n}.bmp", seed=n)
    facebench.prepare("faces", "m.parquet", aligned=True)
    save_noise("faces/1/7.bmp", seed=99)
    monkeypatch.setattr(network, "SHARD_IMAGES", 4)
    refused = cli("report", trained, "--on", "m.parquet", "--ray", address)
    assert refused.code == 2 and "1/7.bmp" in refused.err and "Traceback" not in refused.err
