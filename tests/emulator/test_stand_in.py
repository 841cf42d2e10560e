"""The stand-in for CuPy refuses what goes wrong on a GPU, and offers nothing that CuPy lacks."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cupy as real_cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpupick.backends.cuda.launch import COMPILE_OPTIONS, kernel_source
from tools.emulator import StreamHazard, emulated_cupy


def real_keywords(function):
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # Cython keeps the signature in the docstring's first line
        return set(re.findall(r"\w+", function.__doc__.splitlines()[0]))


def names_lacking(ours, real):
    for name in (name for name in dir(ours) if not name.startswith("_")):
        value, real_value = getattr(ours, name), getattr(real, name, None)
        if real_value is None:
            yield name
        elif isinstance(value, SimpleNamespace):
            yield from names_lacking(value, real_value)
        elif callable(value) and not inspect.isclass(value):
            for keyword, parameter in inspect.signature(value).parameters.items():
                named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
                if named and keyword not in real_keywords(real_value):
                    yield f"{name}({keyword}=)"


def pinned(cupy, n):
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(4 * n), np.int32, n)


@pytest.fixture
def streams(cupy):
    return cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)


@pytest.fixture
def module(cupy, sample_folder):
    return cupy.RawModule(code=kernel_source("sound.cu", sample_folder), options=COMPILE_OPTIONS)


def test_every_name_and_keyword_exists_in_cupy(cupy, module):
    assert list(names_lacking(cupy, real_cupy)) == ["counts"]
    for ours, real in [
        (cupy.zeros(1, np.int32), real_cupy.ndarray),
        (cupy.cuda.Device(0), real_cupy.cuda.Device),
        (cupy.cuda.Event(), real_cupy.cuda.Event),
        (module, real_cupy.RawModule),
        (module.get_function("add"), real_cupy.RawKernel),
    ]:
        assert list(names_lacking(ours, real)) == []
    # CuPy sets device_id on each stream, and none can be made without a driver.
    assert list(names_lacking(cupy.cuda.Stream(), real_cupy.cuda.Stream)) == ["device_id"]


def test_views_share_memory_and_new_arrays_are_poisoned(cupy):
    array = cupy.empty((3, 5), np.int32)
    assert not np.isin(array.get(), [0, -1]).any()
    assert np.isnan(cupy.empty(3, np.float32).get()).all()
    array.fill(0)
    array.reshape(-1)[6:8].view(np.uint32).set(np.array([7, 2**32 - 1], np.uint32))
    assert_array_equal(cupy.ascontiguousarray(array[:, 1:3]).get(), [[0, 0], [7, -1], [0, 0]])
    assert array[1, 1].get() == 7


def test_an_upload_keeps_fortran_order_as_cupy_does(cupy):
    host = np.arange(15, dtype=np.int32).reshape(3, 5).T
    assert not cupy.asarray(host).flags.c_contiguous
    assert_array_equal(cupy.asarray(host).get(), host)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda cupy, array: np.asarray(array),
        lambda cupy, array: np.zeros(3, np.int32) + array,
        lambda cupy, array: bool(array[0]),
        lambda cupy, array: array[np.array([0, 1])],
        lambda cupy, array: array.set(array),
        lambda cupy, array: array.set(np.zeros(3, np.int64)),
        lambda cupy, array: array.get(out=np.zeros(3, np.float32)),
        lambda cupy, array: cupy.ascontiguousarray(np.zeros(3, np.int32)),
        lambda cupy, array: cupy.empty(3),
        lambda cupy, array: cupy.zeros(3),
        lambda cupy, array: cupy.asarray([0.5]),
    ],
)
def test_mixing_host_and_device_or_a_silent_float64_is_refused(cupy, mistake):
    with pytest.raises(TypeError):
        mistake(cupy, cupy.zeros(3, np.int32))


def test_a_raw_launch_is_refused_where_a_gpu_would_fail_or_misread(cupy, module):
    values, n = cupy.zeros(97, np.int32), np.int32(97)
    reverse = module.get_function("reverse")
    with pytest.raises(TypeError, match="n must be a int32 NumPy scalar"):
        reverse((1,), (2,), (values, 97), shared_mem=388)
    with pytest.raises(ValueError, match="max_dynamic_shared_size_bytes is 48752"):
        reverse((1,), (2,), (values, n), shared_mem=48 * 1024)
    with pytest.raises(ValueError, match="bound of 96 threads"):
        module.get_function("prefix_sums")((1,), (97,), ())


def test_an_array_crosses_streams_only_by_an_event(cupy, kernels, streams):
    with streams[0]:
        values = cupy.zeros(7, np.int32)
    with streams[1]:
        with pytest.raises(StreamHazard, match="add: another stream writes"):
            kernels.launch("add", 1, 7, values, values, 7, 3)
        streams[1].wait_event(streams[0].record())
        kernels.launch("add", 1, 7, values, values, 7, 3)
        assert_array_equal(values.get(), [3] * 7)


def test_streams_may_read_one_array_and_write_separate_parts(cupy, kernels, streams):
    source, sums = cupy.zeros(7, np.int32), cupy.empty((2, 7), np.int32)
    cupy.cuda.Device().synchronize()
    for row, stream in enumerate(streams):
        with stream:
            kernels.launch("add", 1, 7, source, sums[row], 7, row)
    with streams[0], pytest.raises(StreamHazard, match="another stream reads"):
        source.fill(1)


def test_only_blocking_streams_wait_for_the_null_stream(cupy, streams):
    values = cupy.zeros(7, np.int32)
    with streams[0], pytest.raises(StreamHazard):
        values.fill(1)
    with cupy.cuda.Stream():
        values.fill(2)
    assert_array_equal(values.get(), [2] * 7)


def test_memory_freed_under_another_stream_may_not_be_handed_out_again(cupy, streams):
    values = cupy.empty(7, np.int32)
    with streams[0]:
        values.fill(1)
    del values
    with pytest.raises(StreamHazard, match="freed while another stream"):
        cupy.empty(7, np.int32)


def test_a_pinned_buffer_is_free_only_after_its_upload(cupy):
    buffer, values = pinned(cupy, 7), cupy.empty(7, np.int32)
    values.set(buffer)
    cupy.cuda.get_current_stream().record().synchronize()
    buffer[:] = 1
    values.set(buffer)
    buffer[3] = 2
    with pytest.raises(StreamHazard, match="pinned buffer was reused"):
        values.get()


def test_a_download_arrives_only_when_the_host_has_waited(cupy, streams):
    buffer = pinned(cupy, 7)
    with streams[0]:
        cupy.zeros(7, np.int32).get(out=buffer, blocking=False)
    streams[1].synchronize()
    assert buffer.all()
    streams[0].synchronize()
    assert not buffer.any()
    cupy.zeros(7, np.int32).get(out=buffer, blocking=False)
    with pytest.raises(StreamHazard, match="download into it was in flight"):
        cupy.zeros(7, np.int32).get(out=buffer)


def test_pinned_memory_is_rounded_up_as_in_cupy(cupy):
    assert np.frombuffer(cupy.cuda.alloc_pinned_memory(1100), np.uint8).size == 2048


def test_each_thread_has_its_own_stream_and_device():
    cupy = emulated_cupy(device_count=2)
    with cupy.cuda.Device(1), cupy.cuda.Stream() as stream, ThreadPoolExecutor(1) as pool:
        values = cupy.zeros(7, np.int32)
        assert cupy.cuda.get_current_stream() is stream
        assert pool.submit(cupy.cuda.get_current_stream).result() is not stream
        with pytest.raises(ValueError, match="not on the current device"):
            pool.submit(values.fill, 1).result()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="invalid device"):
        cupy.cuda.Device(2).use()


def test_allocations_past_the_limit_fail_until_memory_is_freed():
    cupy = emulated_cupy(memory_limit_bytes=4096)
    view = cupy.empty(3000, np.uint8)[:1]
    assert cupy.cuda.Device().mem_info == (1024, 4096)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1025, np.uint8)
    del view
    cupy.empty(4096, np.uint8)
    assert (cupy.counts.allocations, cupy.counts.peak_bytes) == (2, 4096)
