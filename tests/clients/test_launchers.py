"""Under real launchers, every rank lands on a different, right device of the stand-in drivers."""

import json
import sys
import tempfile
from pathlib import Path

import pytest

from tests.clients.launchers import HERE, MPI_PACKAGES, landings, launch, mpirun, torchrun
from tests.support import standins

pytestmark = pytest.mark.clients


def launcher(name, processes):
    return torchrun(processes) if name == "torchrun" else mpirun(name, processes)


@pytest.mark.parametrize("platform", standins.PLATFORMS)
@pytest.mark.parametrize("name", ["torchrun", *MPI_PACKAGES])
def test_ranks_that_see_every_gpu_take_one_each(name, platform, tmp_path):
    found = landings(tmp_path, launcher(name, 3), env=standins.setup(platform, 4).env)
    assert found == [{"rank": rank, "device": f"{platform}:{rank}", "cards": [rank]} for rank in range(3)]


@pytest.mark.parametrize(
    ("platform", "masks", "cards"),
    [
        ("cuda", {"CUDA_VISIBLE_DEVICES": "5,1,4"}, [5, 1, 4]),
        ("hip", {"ROCR_VISIBLE_DEVICES": "0,3,4,7", "CUDA_VISIBLE_DEVICES": "3,1,2"}, [7, 3, 4]),
        ("musa", {"MUSA_VISIBLE_DEVICES": "5,1,4"}, [5, 1, 4]),
        ("xpu", {"ZE_AFFINITY_MASK": "5,1,4"}, [1, 4, 5]),
    ],
)
@pytest.mark.parametrize("name", ["torchrun", "openmpi"])
def test_ranks_that_see_only_their_own_gpu_take_device_0(name, platform, masks, cards, tmp_path):
    found = landings(tmp_path, launcher(name, 3), "--own-gpu", env=standins.setup(platform, 8).env | masks)
    assert found == [{"rank": rank, "device": f"{platform}:0", "cards": [cards[rank]]} for rank in range(3)]


def test_a_rank_too_many_is_refused(tmp_path):
    *placed, extra = landings(tmp_path, mpirun("openmpi", 3), env=standins.setup("cuda", 2).env)
    assert [landing["cards"] for landing in placed] == [[0], [1]]
    assert "local rank 2 (from OMPI_COMM_WORLD_LOCAL_RANK)" in extra["error"]


def test_ranks_share_evenly_when_asked_to(tmp_path):
    found = landings(tmp_path, mpirun("openmpi", 4), "--oversubscribe", env=standins.setup("cuda", 2).env)
    assert [landing["cards"] for landing in found] == [[0], [1], [0], [1]]


def test_torchrun_inside_mpirun_wins(tmp_path):
    nested = [*mpirun("openmpi", 1), *torchrun(3)]
    found = landings(tmp_path, nested, env=standins.setup("cuda", 4).env)
    assert [landing["cards"] for landing in found] == [[0], [1], [2]]


def test_ray_tasks_take_the_gpu_that_each_was_given(tmp_path):
    with tempfile.TemporaryDirectory() as home:  # short, since Ray's sockets go there
        # Without this file, Ray asks three clouds' metadata servers where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        private = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,  # on Linux too, this keeps it to 127.0.0.1
        }
        env = standins.setup("cuda", 3).env | standins.setup("hip", 3).env | private
        launch(sys.executable, HERE / "ray_job.py", tmp_path, 3, env=env)
    tasks = sorted(json.loads((tmp_path / "results").read_text()), key=lambda task: task["given"])
    assert tasks == [
        {
            "given": [card],
            "nvidia": {"rank": None, "device": "cuda:0", "cards": [card]},
            "amd": {"rank": None, "device": "hip:0", "cards": [card]},
        }
        for card in range(3)
    ]
