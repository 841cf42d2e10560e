"""`Kernels.launch` refuses what CuPy would silently get wrong."""

import numpy as np
import pytest

from gpupick.backends.cuda.launch import (
    Kernels,
    Parameter,
    kernel_files,
    kernel_signatures,
    kernel_source,
)
from tools.emulator import emulated_cupy


def test_a_signature_is_read_through_comments_and_launch_bounds():
    source = """
        // __global__ void old(int a)
        extern "C" __global__ __launch_bounds__(WARPS * (SIDE + 1), 2) void scan(
            unsigned char const* __restrict__ image,  // (h, w)
            long long *const sums, /* a, b */ const float scale) {}
        extern "C" __global__ void idle() {}
    """
    assert kernel_signatures(source) == {
        "scan": (
            Parameter("image", np.dtype("u1"), is_pointer=True, is_const=True),
            Parameter("sums", np.dtype("i8"), is_pointer=True, is_const=False),
            Parameter("scale", np.dtype("f4"), is_pointer=False, is_const=True),
        ),
        "idle": (),
    }


@pytest.mark.parametrize("declaration", ["long n", "int4* v", "int** rows", "int& n", "int a[4]"])
def test_a_parameter_of_another_type_is_refused(declaration):
    with pytest.raises(TypeError, match="k: cannot pass"):
        kernel_signatures(f"__global__ void k({declaration}) {{}}")


def test_the_header_is_part_of_each_source(sample_folder):
    assert kernel_files(sample_folder) == ["faulty.cu", "sound.cu"]
    source = kernel_source("sound.cu", sample_folder)
    assert "constexpr int THREADS" in source
    assert "#include" not in source


def test_two_files_may_not_use_one_kernel_name(cupy, tmp_path):
    for file in ("a.cu", "b.cu"):
        (tmp_path / file).write_text('extern "C" __global__ void twin() {}')
    with pytest.raises(ValueError, match=r"b\.cu.*twin"):
        Kernels(cupy, tmp_path)


def test_an_unknown_name_lists_the_known_ones(kernels):
    with pytest.raises(ValueError, match=r"no kernel is named ad;.* add,"):
        kernels.launch("ad", 1, 1)


def test_wrong_arrays_are_refused(cupy, kernels):
    good = cupy.zeros(14, np.int32)
    for bad, found in [
        (np.zeros(14, np.int32), "numpy.ndarray"),
        (cupy.zeros(14, np.uint32), "uint32"),
        (good[::2], "a strided view"),
    ]:
        with pytest.raises(TypeError, match=f"add: sum must be .* int32 device array, got {found}"):
            kernels.launch("add", 1, 7, good, bad, 7, 1)
    with pytest.raises(TypeError, match=r"takes 4 arguments \(a, sum, n, step\), got 3"):
        kernels.launch("add", 1, 7, good, good, 7)


@pytest.mark.parametrize(
    ("position", "value", "error"),
    [
        (0, 256, OverflowError),
        (3, np.int64(2**31), OverflowError),
        (4, np.int32(-1), OverflowError),
        (7, 1e39, OverflowError),
        (3, 1.0, TypeError),
        (3, np.zeros((), np.int32), TypeError),
        (8, "1", TypeError),
    ],
)
def test_a_scalar_that_would_change_is_refused(cupy, kernels, position, value, error):
    scalars = [0] * 9
    scalars[position] = value
    with pytest.raises(error, match=f"scalars: {'abcdefghi'[position]} "):
        kernels.launch("scalars", 1, 1, cupy.empty(9, np.float64), *scalars)


@pytest.mark.parametrize(
    ("grid", "block"),
    [
        (2**31, 1),
        ((1, 65536), 1),
        (-1, 1),
        ((1, 1, 1, 1), 1),
        (1, 0),
        (1, (33, 32)),
        (1, (1, 1, 65)),
    ],
)
def test_a_shape_past_cudas_limits_is_refused(cupy, kernels, grid, block):
    values = cupy.zeros(1, np.int32)
    with pytest.raises(ValueError, match=r"add: (grid|block) "):
        kernels.launch("add", grid, block, values, values, 0, 0)


def test_an_empty_grid_launches_nothing(cupy, kernels):
    values = cupy.zeros(1, np.int32)
    kernels.launch("add", (3, 0), 1, values, values, 1, 1)
    assert not cupy.counts.launches


def test_large_shared_memory_is_asked_for_on_each_device_up_to_its_limit(sample_folder):
    cupy = emulated_cupy(device_count=2, shared_limit_bytes=64 * 1024)
    kernels = Kernels(cupy, sample_folder)
    for device in (0, 1):
        with cupy.cuda.Device(device):
            # Past 48 KiB only with the kernel's own static part.
            kernels.launch("reverse", 1, 2, cupy.zeros(3, np.int32), 3, shared_bytes=48 * 1024)
    assert cupy.counts.launches["reverse"] == 2
    with pytest.raises(ValueError, match=r"400 \+ 65536 bytes .* gives a block 65536"):
        kernels.launch("reverse", 1, 2, cupy.zeros(3, np.int32), 3, shared_bytes=64 * 1024)
