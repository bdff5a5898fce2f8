"""PyTorch and CuPy in the same process, where they are installed."""

import numpy
import pytest

import gpurt


@pytest.fixture
def torch_side(gpu):
    """`torch`, and its module for this platform's devices."""
    torch = pytest.importorskip("torch")
    if gpu.name == "musa":
        pytest.importorskip("torch_musa")
    module = getattr(torch, gpurt.DeviceSpec(gpu.name).torch_device)
    if not module.is_available() or (gpu.name == "hip") != bool(torch.version.hip):
        pytest.skip(f"this PyTorch is not built for {gpu.name}")
    return torch, module


@pytest.fixture
def exchanging(gpu):
    if gpu.name not in ("cuda", "hip"):
        pytest.skip("only CUDA and HIP have the exchange protocols")


def test_pytorch_sees_the_same_devices(gpu, torch_side):
    _, module = torch_side
    assert 0 < module.device_count() <= gpu.device_count()
    for index in range(module.device_count()):
        theirs, ours = module.get_device_properties(index), gpu.properties(index)
        assert (ours.name, ours.total_memory) == (theirs.name, theirs.total_memory)
        cores = theirs.gpu_subslice_count if gpu.name == "xpu" else theirs.multi_processor_count
        assert ours.multiprocessor_count == cores


def test_pytorch_shares_the_device_streams_and_memory(gpu, exchanging, torch_side, add_one):
    torch, module = torch_side
    last = gpu.device_count() - 1
    with gpu.device(last):
        assert module.current_device() == last
    stream = module.Stream()
    with module.stream(stream):
        tensor = torch.arange(1000, dtype=torch.float32, device="cuda")
        add_one.launch(4, 256, tensor, tensor, numpy.int32(1000), stream=stream.cuda_stream)
        assert tensor.tolist() == list(range(1, 1001))
    buffer = gpu.malloc(16)
    gpu.memset(buffer, 7, gpu.Stream(), non_blocking=True)
    view = torch.as_tensor(buffer, device="cuda")
    assert view.data_ptr() == buffer.ptr and view.tolist() == [7] * 16


def test_cupy_shares_the_device_streams_and_memory(gpu, exchanging):
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.runtime.is_hip != (gpu.name == "hip"):
        pytest.skip(f"this CuPy is not built for {gpu.name}")
    with cupy.cuda.Device(gpu.device_count() - 1) as device:
        assert gpu.current_device() == device.id
    buffer = gpu.malloc(4000)
    with cupy.cuda.Stream(non_blocking=True):
        gpu.copy(buffer, cupy.arange(1000, dtype=cupy.int32) * 2)
    assert cupy.asarray(buffer).view(cupy.int32).tolist() == list(range(0, 2000, 2))
