import pytest

from facebench.losses.engine import hardware


@pytest.fixture(params=["one tile", "many tiles"])
def tiles(request, monkeypatch):
    """With many: blocks of two rows, strips of a row a thread, and tiles of three classes."""
    if request.param == "many tiles":
        monkeypatch.setattr(hardware, "CPU_TILING", hardware.Tiling(block_bytes=1, tile=12, strip=1))
