"""The cuda backend keeps to what CuPy really does with cards, streams and memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpupick
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.backends.parity import first_disagreement
from gpupick.backends.protocol import to_host
from gpupick.errors import DeviceMemoryError
from tests.support import assert_same_picks, micrograph, pick, train_on
from tools.emulator import emulated_cupy

IMAGE = micrograph(2).image[:150, :170].copy()
LIMIT_BYTES = 1 << 16


def unfinished(cupy, images):
    """Return device arrays that a stream of this thread is still writing."""
    with cupy.cuda.Stream(non_blocking=True):
        return [cupy.asarray(image) for image in images]


def shrink(backend, array):
    return to_host(backend, backend.shrink(array, 2))


@pytest.mark.parametrize("on_device", [False, True])
def test_work_on_one_card_creates_no_context_on_another(small_model, on_device):
    cupy = emulated_cupy(checked=False, device_count=2)
    backend, images = CudaBackend(2, device=1, cupy=cupy), [IMAGE] * 3
    assert first_disagreement(backend) is None
    if on_device:
        images = unfinished(cupy, images)
    assert len(list(gpupick.Picker(small_model, backend).pick_many(images, 5))) == 3
    assert cupy.counts.contexts == {1}


def test_an_array_on_another_card_is_copied_over(small_model):
    cupy = emulated_cupy(checked=False, device_count=2)
    with cupy.cuda.Device(1):
        image = cupy.asarray(IMAGE)
    found = pick(small_model, image, CudaBackend(1, device=0, cupy=cupy))
    assert_same_picks(found, pick(small_model, IMAGE))


def test_leaving_a_device_block_creates_a_context_on_card_0():
    cupy = emulated_cupy(device_count=2)
    with cupy.cuda.Device(1):
        assert cupy.counts.contexts == {1}
    assert cupy.counts.contexts == {0, 1}


@pytest.mark.parametrize("name", ["cuda", "cpu"])
def test_picking_waits_for_arrays_that_are_still_being_written(small_model, name):
    cupy = emulated_cupy(checked=False)
    backend = CudaBackend(2, cupy=cupy) if name == "cuda" else name
    picker = gpupick.Picker(small_model, backend, threads=2, threshold=0)
    expected = pick(small_model, IMAGE, threshold=0)
    for _, picks in picker.pick_many(unfinished(cupy, [IMAGE] * 3), 5):
        assert_same_picks(picks, expected)
    assert_same_picks(picker.pick(*unfinished(cupy, [IMAGE]), 5), expected)


def test_training_waits_for_arrays_that_are_still_being_written():
    cupy, tiny = emulated_cupy(checked=False), {"trees": 2, "features": 16}
    simulated = [micrograph(seed, shape_yx=(211, 263), count=14, snr=1.0) for seed in (0, 1)]
    model = gpupick.train(
        unfinished(cupy, [one.image for one in simulated]),
        [one.particles.xy for one in simulated],
        backend=CudaBackend(2, cupy=cupy),
        diameter_angstrom=150,
        pixel_size_angstrom=5,
        **tiny,
    )
    assert model.to_bytes() == train_on(simulated, **tiny).to_bytes()


def test_another_librarys_device_array_is_refused_with_the_remedy(small_model):
    tensor = type("Tensor", (), {"__cuda_array_interface__": {}, "device": "cuda:0"})()
    with pytest.raises(gpupick.InputError, match=r"Tensor on a GPU; wrap it in cupy\.asarray"):
        pick(small_model, tensor)


def test_a_full_card_is_one_error_whatever_asked_for_the_memory():
    cupy = emulated_cupy(checked=False, memory_limit_bytes=LIMIT_BYTES)
    backend, image = CudaBackend(1, cupy=cupy), cupy.zeros((8, 8), np.float32)
    cupy.cuda.Device().synchronize()
    to_host(backend, image)  # this thread now has its stream
    filler = cupy.empty(cupy.cuda.Device().mem_info[0], np.uint8)
    with pytest.raises(DeviceMemoryError, match="allocating"):
        shrink(backend, image)
    with ThreadPoolExecutor(1) as pool, pytest.raises(DeviceMemoryError, match="MemoryAllocation"):
        pool.submit(backend.download, image).result()
    with pytest.raises(DeviceMemoryError, match="CUDA_ERROR_OUT_OF_MEMORY"), backend._on_stream():
        backend._kernels.static_shared_bytes("shrink")
    del filler
    assert not shrink(backend, image).any()


def test_other_faults_of_the_card_are_not_taken_for_a_lack_of_memory(cupy):
    illegal_address = cupy.cuda.runtime.CUDARuntimeError(700)
    with pytest.raises(type(illegal_address)), CudaBackend(1, cupy=cupy)._on_stream():
        raise illegal_address


def test_the_shared_memory_limit_is_asked_for_alone():
    cupy = emulated_cupy(shared_limit_bytes=99 << 10)
    assert not hasattr(cupy.cuda.Device(), "attributes")
    assert CudaBackend(1, cupy=cupy)._kernels.shared_limit_bytes() == 99 << 10


def test_cupy_imports_where_only_the_cache_folder_of_the_home_is_writable(tmp_path):
    (tmp_path / ".cache").mkdir()
    (tmp_path / ".cupy").touch()  # permissions would not stop root
    inherited = {name: value for name, value in os.environ.items() if name != "CUPY_CACHE_DIR"}
    places = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", "import gpupick, cupy"]
    subprocess.run(command, env=inherited | places, check=True)
    assert list(tmp_path.glob("gpupick-cache-*/cupy"))
