"""Correct kernels give CUDA's results, and no false alarm, in every mode."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpupick.backends.cuda.launch import Kernels
from tools.emulator import CompileError, build, emulated_cupy

MODES = {
    "checked": (True, False),
    "checked-reversed": (True, True),
    "fast": (False, False),
    "fast-reversed": (False, True),
}


@pytest.fixture(params=MODES)
def cupy(request):
    return emulated_cupy(*MODES[request.param])


def test_scalars_of_every_type_arrive_whole(cupy, kernels):
    values = [255, -32768, 65535, -(2**31), 2**32 - 1, -(2**50), 2**63, 1.5, 0.1]
    out = cupy.empty(9, np.float64)
    kernels.launch("scalars", 1, 1, out, *values)
    assert out.get().tolist() == values


@pytest.mark.parametrize("reverse", [False, True])
def test_threads_of_a_3d_grid_run_in_the_order_asked_for(reverse, sample_folder):
    cupy = emulated_cupy(reverse=reverse)
    n_threads = 2 * 3 * 4 * 5 * 3 * 7
    order = cupy.empty(n_threads, np.int32)
    kernels = Kernels(cupy, sample_folder)
    kernels.launch("tickets", (2, 3, 4), (5, 3, 7), cupy.zeros(1, np.int32), order)
    assert_array_equal(order.get(), np.arange(n_threads)[:: -1 if reverse else 1])


def test_a_templated_block_scan_shuffles_64_bit_values(cupy, kernels):
    integers = np.random.default_rng(0).integers(-(2**40), 2**40, (3, 96))
    sums, reals = cupy.asarray(integers), cupy.asarray(integers / 4, np.float64)
    kernels.launch("prefix_sums", 3, 96, sums, reals)
    assert_array_equal(sums.get(), integers.cumsum(axis=1))
    assert_array_equal(reals.get(), integers.cumsum(axis=1) / 4)


def test_warp_operations_follow_cudas_rules(cupy, kernels):
    out = cupy.empty((32, 8), np.uint32)
    kernels.launch("warp_operations", 1, 32, out)
    assert out.get().tolist() == [
        [
            5,
            lane + 3 if lane < 29 else lane,
            lane ^ 5,
            lane - 2 if lane % 8 >= 2 else lane,
            0b110 if lane % 3 else 0x49249249,
            2,
            1,
            31 - lane + 100 * (lane ^ 1),
        ]
        for lane in range(32)
    ]


def test_atomics_of_many_blocks_combine(cupy, kernels):
    values = np.random.default_rng(1).integers(-(2**50), 2**50, 3 * 45)
    extremes, total = cupy.zeros(2, np.int64), cupy.zeros(1, np.uint64)
    bits = cupy.zeros(1, np.uint32)
    kernels.launch("atomics", 3, 45, cupy.asarray(values), extremes, total, bits)
    assert extremes.get().tolist() == [np.fmod(values, 1000).min(), values.max()]
    assert total.view(np.int64).get() == values.sum()
    assert bits.get() == 0b1010101


def test_intrinsics_give_cudas_values(cupy, kernels):
    out = cupy.empty(11, np.int64)
    kernels.launch("intrinsics", 1, 1, out, 0, 1.5)
    assert out.get().tolist() == [9, 0, 4, 32, 29, 7, -1, 2**32 - 1, 0x3FC00000, 6, 0x3FF8 << 48]


def test_bytes_written_by_neighbours_are_read_as_vectors(cupy, kernels):
    source = np.arange(96, dtype=np.uint8)
    words = cupy.empty((6, 4), np.uint32)
    kernels.launch("pack", 1, 96, cupy.asarray(source), words)
    assert_array_equal(words.get(), source.view(np.uint32).reshape(6, 4)[:, ::-1])


def test_a_block_can_fill_all_227_kib_of_shared_memory(cupy, kernels):
    n = (227 * 1024 - kernels.static_shared_bytes("reverse")) // 4
    values = cupy.asarray(np.arange(n, dtype=np.int32))
    kernels.launch("reverse", 1, 100, values, n, shared_bytes=4 * n)
    assert_array_equal(values.get(), np.arange(n)[::-1])


def test_python_threads_can_share_kernels(cupy, kernels):
    def reverse_often(n):
        with cupy.cuda.Stream(non_blocking=True):
            values = cupy.asarray(np.arange(n, dtype=np.int32))
            for _ in range(5):
                kernels.launch("reverse", 1, 100, values, n, shared_bytes=4 * n)
            return values.get()

    sizes = [13001, 15003, 301, 14005]
    with ThreadPoolExecutor(4) as pool:
        for n, values in zip(sizes, pool.map(reverse_often, sizes), strict=True):
            assert_array_equal(values, np.arange(n)[::-1])
    assert cupy.counts.launches == {"reverse": 20}


def test_loads_are_counted_by_kernel(sample_folder):
    cupy = emulated_cupy()
    values = cupy.zeros(301, np.int32)
    Kernels(cupy, sample_folder).launch("reverse", 1, 100, values, 301, shared_bytes=4 * 301)
    assert cupy.counts.global_loads == {"reverse": 301}
    assert cupy.counts.shared_loads == {"reverse": 301 + 100}


@pytest.mark.parametrize(
    ("body", "cause"), [("*x = INFINITY;", "INFINITY"), ("atomicAdd(x, 1.0f);", "atomicAdd")]
)
def test_what_nvrtc_or_the_rules_refuse_does_not_build(body, cause):
    module = emulated_cupy().RawModule(code=f'extern "C" __global__ void k(float* x) {{ {body} }}')
    with pytest.raises(CompileError, match=cause):
        module.get_function("k")


def test_a_source_is_built_once_and_again_when_it_changes():
    source = 'extern "C" __global__ void k(int* x) { *x = 1; }'
    library = build.host_library(source, checked=False)
    built_at = library.stat().st_mtime_ns
    assert build.host_library(source, checked=False).stat().st_mtime_ns == built_at
    assert build.host_library(source.replace("1", "2"), checked=False) != library
