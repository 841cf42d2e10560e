"""The emulator finds each fault planted in kernels/faulty.cu."""

import numpy as np
import pytest

from gpupick.backends.cuda.launch import Kernels, kernel_signatures, kernel_source
from tools.emulator import KernelFault, emulated_cupy

CAUSES = {
    "read_past_end": "out-of-bounds read",
    "write_before_start": "out-of-bounds write",
    "header": "out-of-bounds read",
    "write_const": "write through a const pointer",
    "shared_overrun": "out-of-bounds write",
    "dynamic_overrun": "out-of-bounds write",
    "local_overrun": "out-of-bounds array index",
    "unwritten_shared": "read of unwritten shared memory",
    "unwritten_counter": "atomic of unwritten shared memory",
    "missing_barrier": "race in shared memory",
    "warp_barrier_across_warps": "race in shared memory",
    "warp_barrier_across_halves": "race in shared memory",
    "race_between_blocks": "race in global memory.* of another block",
    "read_among_atomics": "race in global memory: (read after atomic|atomic after read)",
    "two_barriers": "divergent barrier",
    "return_before_barrier": "divergent barrier",
    "ballot_in_branch": "never arrive",
    "shuffle_from_outside": "inactive lane 20",
    "lane_outside_mask": "not in its own mask",
    "overflow": "signed overflow",
    "wide_shift": "shift out of range",
    "divide_by_zero": "division by zero",
    "huge_float": "float does not fit",
    "misaligned_load": "misaligned",
    "misaligned_ldg": "misaligned",
    "unaligned_shared": "misaligned",
}


def fault_of(name, cupy, folder):
    with pytest.raises(KernelFault, match=CAUSES[name]) as fault:
        Kernels(cupy, folder).launch(name, 2, 64, cupy.zeros(128, np.int32), 128, shared_bytes=256)
    return str(fault.value)


def test_every_planted_fault_has_a_test(sample_folder):
    assert set(kernel_signatures(kernel_source("faulty.cu", sample_folder))) == set(CAUSES)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", CAUSES)
def test_a_fault_is_reported_with_its_kernel_and_line(name, reverse, sample_folder):
    message = fault_of(name, emulated_cupy(reverse=reverse), sample_folder)
    assert message.startswith(f"{name}: ")
    for file in sample_folder.iterdir():
        for number, line in enumerate(file.read_text().splitlines(), start=1):
            if line.endswith(f"// fault: {name}"):
                assert f"{file.name}:{number}" in message


@pytest.mark.parametrize("name", ["two_barriers", "ballot_in_branch"])
def test_the_fast_mode_still_finds_divergence(name, sample_folder):
    assert "faulty.cu:" in fault_of(name, emulated_cupy(checked=False), sample_folder)


def test_a_kernel_may_not_leave_the_view_that_it_was_given(cupy, kernels):
    whole = cupy.zeros(100, np.int32)
    with pytest.raises(KernelFault, match="out-of-bounds write"):
        kernels.launch("add", 1, 64, cupy.zeros(11, np.int32), whole[20:30], 11, 1)


def test_a_race_through_two_overlapping_arguments_is_found(cupy, kernels):
    values = cupy.zeros(11, np.int32)
    with pytest.raises(KernelFault, match="race in global memory"):
        kernels.launch("add", 1, 64, values[:-1], values[1:], 10, 1)
    kernels.launch("add", 1, 64, values, values, 11, 1)  # in place is sound, and a fault is over
