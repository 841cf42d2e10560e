"""Every kernel compiles cleanly for real GPUs, by a check that planted faults fail."""

import pytest

from gpupick.backends.cuda.launch import kernel_files
from tools.compile_kernels import Resources, check_file, compile_source, faults, main, occupancy

# Keeps 96 values alive through a loop.
REGISTER_HOG = """
    float v[96];
    #pragma unroll
    for (int i = 0; i < 96; i++) v[i] = x[i * 1024 + threadIdx.x];
    for (int round = 0; round < n; round++) {
        #pragma unroll
        for (int i = 0; i < 96; i++) v[i] *= v[(i + 1) % 96];
    }
    #pragma unroll
    for (int i = 0; i < 96; i++) x[i * 1024 + threadIdx.x] = v[i];
"""
LOCAL_ARRAY = "float v[64]; for (int i = 0; i < n; i++) v[i] = x[i]; x[0] = v[int(x[1])];"


def kernel(body, bounds=""):
    return f'extern "C" __global__ void {bounds} k(float* x, int n) {{\n{body}\n}}'


@pytest.mark.parametrize("file", kernel_files())
def test_each_kernel_file_passes_on_every_architecture(file):
    assert check_file(file) == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (kernel(REGISTER_HOG, "__launch_bounds__(1024)"), "spills"),
        (kernel(REGISTER_HOG), "registers x 1024 threads"),
        (kernel(LOCAL_ARRAY), "256 bytes in local memory"),
        (kernel("*x *= 0.1;"), "float64"),
        (
            "__noinline__ __device__ float f(float x) { return x * 0.1; }" + kernel("*x = f(*x);"),
            "float64",
        ),
    ],
    ids=["spill", "registers", "local array", "float64", "float64 in a helper"],
)
def test_a_planted_fault_is_found(source, cause):
    (found,) = faults("scan.cu", compile_source(source, 90)["k"])
    assert cause in found


def test_many_registers_pass_in_a_small_block():
    resources = compile_source(kernel(REGISTER_HOG, "__launch_bounds__(128)"), 90)["k"]
    assert resources.registers > 96
    assert faults("scan.cu", resources) == []


def test_occupancy_follows_the_scarcest_resource():
    assert occupancy(Resources(32, 0, 0, 0, 256, False), 90) == 1
    assert occupancy(Resources(65, 0, 0, 0, 256, False), 90) == 3 * 8 / 64
    assert occupancy(Resources(32, 40_000, 0, 0, 256, False), 75) == 8 / 32


def test_the_command_prints_resources_and_fails_on_faults(tmp_path, capsys):
    for file in ("splits.cu", "scan.cu"):
        (tmp_path / file).write_text(kernel("*x *= 0.1;"))
    (tmp_path / "broken.cu").write_text(kernel("*x = FLT_MAX;"))
    assert main(["splits.cu"], tmp_path) == 0
    assert capsys.readouterr().out.count("occupancy") == 4
    assert main([], tmp_path) == 1
    errors = capsys.readouterr().err
    assert "scan.cu: k on sm_120 uses float64" in errors
    assert "broken.cu(2)" in errors
