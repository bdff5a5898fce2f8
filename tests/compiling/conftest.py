import pytest

from tests.support import gpus, nvrtc


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cuda(monkeypatch):
    """`gpurt.cuda` over the stand-in, which loads what the real NVRTC makes and runs its own `add_one`."""
    monkeypatch.syspath_prepend(nvrtc.site())
    with gpus.on_stand_in("cuda", monkeypatch) as (gpu, _):
        yield gpu
