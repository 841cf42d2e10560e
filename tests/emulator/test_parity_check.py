"""The start-up check launches every kernel, and finds a fault in each of their rarer branches."""

import shutil

import pytest

from gpupick.backends.cuda.backend import CudaBackend
from gpupick.backends.cuda.launch import KERNEL_FOLDER, SHARED_BYTES_WITHOUT_OPT_IN, Kernels
from gpupick.backends.parity import first_disagreement
from tools.emulator import emulated_cupy

# The branch: its file, the sound text, the faulty one, and the operation that must show it.
FAULTS = {
    "crowded tile at an odd stage": (
        "scan.cu",
        "begin, end, list, count, scores);\n    } else",
        "begin, end, list, stage % 2 ? count / 2 : count, scores);\n    } else",
        "scan",
    ),
    "tile in global memory": ("scan.cu", "1 : 4 * columns;", "1 : 4 * columns - 4;", "scan"),
    "tile past 48 KB": (
        "scan.cu",
        "to[y * row_bytes / 4] = __ldg(from + y * columns);",
        "to[y * row_bytes / 4] = __ldg(from + y * columns) << (channel_words * n_channels > 7500);",
        "scan",
    ),
    "stage that restarts": ("scan.cu", "keep && next_restarts", "false", "scan"),
    "candidates that overflow": ("pooling.cu", "table[0] > capacity ? table[0]", "0 ? 0", "pooled"),
    "peaks that overflow": (
        "peaks.cu",
        "if (slot >= capacity) return;",
        "if (slot >= capacity) return void(atomicAdd(peaks, -1));",
        "peaks",
    ),
    "masked block": ("matching.cu", "strong : MOSTLY_MASKED", "strong : 0", "match_excess"),
    "half floats": ("shrink.cu", "exponent + 112", "exponent + 113", "shrink"),
    "too many hot pixels": ("shrink.cu", " || spikes[1] > max_hot_pixels", "", "shrink"),
    "junk": ("prepare.cu", "flags |= rule[2]", "flags |= rules[2]", "prepare"),
    "streaked padding": ("prepare.cu", "min(across, down) <", "max(across, down) <", "prepare"),
    "second band of a tall table": (
        "tables.cu",
        "sum = 0;\n    unsigned*",
        "sum = carried = 0;\n    unsigned*",
        "tables",
    ),
    "added layer": ("network.cu", "x >> added_scale", "x", "prepare"),
    "second tile of windows": ("features.cu", "share.tile * WARP + ", "", "feature_bins"),
    "second slice of samples": ("splits.cu", "slice < n_slices &&", "slice < 1 &&", "boost"),
    "second block of rows": (
        "splits.cu",
        "blockIdx.x * TAKE_ROWS_PER_BLOCK,",
        "0,",
        "best_interval",
    ),
    "quadratic discriminant": ("splits.cu", "<= lead)", "<= 2 * lead)", "best_interval"),
}


def test_every_kernel_is_launched_and_one_opts_in_to_shared_memory():
    cupy = emulated_cupy(checked=False, shared_limit_bytes=64 << 10)
    backend = CudaBackend(1, cupy=cupy)
    assert first_disagreement(backend) is None
    assert set(cupy.counts.launches) == set(backend._kernels._parameters)
    function, static_bytes = backend._kernels._function("scan_shared_tiles")
    assert static_bytes + function.max_dynamic_shared_size_bytes > SHARED_BYTES_WITHOUT_OPT_IN


@pytest.mark.parametrize("branch", FAULTS)
def test_a_planted_fault_is_found(branch, tmp_path):
    file, sound, faulty, operation = FAULTS[branch]
    folder = shutil.copytree(KERNEL_FOLDER, tmp_path / "kernels")
    source = (folder / file).read_text()
    assert source.count(sound) == 1
    (folder / file).write_text(source.replace(sound, faulty))
    backend = CudaBackend(1, cupy=(cupy := emulated_cupy(checked=False)))
    backend._kernels = Kernels(cupy, folder)
    assert first_disagreement(backend) == operation
