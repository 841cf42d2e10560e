"""Compile every kernel with NVRTC, which needs no GPU, and judge the resources that it uses.

Run `python -m tools.compile_kernels [FILE.cu ...]`. The exit status is 1 if any kernel fails.
"""

import argparse
import re
import sys
from dataclasses import dataclass
from importlib.resources.abc import Traversable

from cupy._core.core import assemble_cupy_compiler_options
from cupy_backends.cuda.libs import nvrtc

from gpupick.backends.cuda.launch import (
    COMPILE_OPTIONS,
    KERNEL_FOLDER,
    MAX_BLOCK_THREADS,
    kernel_files,
    kernel_source,
)

REGISTERS_PER_MULTIPROCESSOR = 65536
FLOAT64_FILE = "splits.cu"  # split gains need float64; elsewhere it is a slow accident


@dataclass(frozen=True)
class Multiprocessor:
    """What one multiprocessor can keep resident."""

    warps: int
    blocks: int
    shared_bytes: int
    reserved_shared_bytes_per_block: int


ARCHITECTURES = {
    75: Multiprocessor(32, 16, 64 * 1024, 0),
    80: Multiprocessor(64, 32, 164 * 1024, 1024),
    90: Multiprocessor(64, 32, 228 * 1024, 1024),
    120: Multiprocessor(48, 24, 100 * 1024, 1024),
}


class CompileError(RuntimeError):
    """A compiler refused the source. The message is its log."""


@dataclass(frozen=True)
class Resources:
    """What one kernel needs on one architecture."""

    registers: int
    shared_bytes: int  # static only
    local_bytes: int
    spill_bytes: int
    block_threads: int  # from __launch_bounds__, else the largest block that CUDA allows
    uses_float64: bool


def compile_source(
    source: str, architecture: int, options: tuple[str, ...] = COMPILE_OPTIONS
) -> dict[str, Resources]:
    """Compile as `cupy.RawModule` would, and return each kernel's resources by its name."""
    ptx, log = _run_nvrtc(source, architecture, options)
    functions = re.split(r"^(?=(?:\.\w+ )?\.(?:entry|func)\b)", ptx, flags=re.MULTILINE)
    helpers = "".join(text for text in functions if re.match(r"(\.\w+ )?\.func", text))
    kernels = {}
    for report in log.split("Compiling entry function '")[1:]:
        name = report.partition("'")[0]
        code = next(text for text in functions if f".entry {name}(" in text)
        kernels[name] = Resources(
            registers=_largest(r"Used (\d+) registers", report),
            shared_bytes=_largest(r"(\d+) bytes smem", report),
            local_bytes=_largest(r"(\d+) bytes (?:stack frame|cumulative stack size)", report),
            spill_bytes=_largest(r"(\d+) bytes spill", report),
            block_threads=_largest(r"\.maxntid (\d+)", code) or MAX_BLOCK_THREADS,
            uses_float64=".f64" in code or ("call" in code and ".f64" in helpers),
        )
    return dict(sorted(kernels.items()))


def _run_nvrtc(source: str, architecture: int, options: tuple[str, ...]) -> tuple[str, str]:
    """Return the PTX and the log. CuPy's own entry points to NVRTC ask for a driver."""
    added_by_cupy = ("-ftz=true", f"-arch=sm_{architecture}", "--device-as-default-execution-space")
    with_report = ("--ptxas-options=-v", "--no-cache")  # a cached build reports nothing
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(
            program, assemble_cupy_compiler_options(options) + added_by_cupy + with_report
        )
        return nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise CompileError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def _largest(pattern: str, text: str) -> int:
    return max(map(int, re.findall(pattern, text)), default=0)


def faults(file: str, kernel: Resources) -> list[str]:
    """Return what is wrong with a kernel of that file; empty if nothing is."""
    found = []
    if kernel.spill_bytes:
        found.append(f"spills {kernel.spill_bytes} bytes of registers")
    elif kernel.local_bytes:
        found.append(f"keeps {kernel.local_bytes} bytes in local memory; index arrays by constants")
    if kernel.uses_float64 and file != FLOAT64_FILE:
        found.append(f"uses float64 outside {FLOAT64_FILE}; look for a literal without its f")
    if kernel.registers * kernel.block_threads > REGISTERS_PER_MULTIPROCESSOR:
        found.append(
            f"needs {kernel.registers} registers x {kernel.block_threads} threads, "
            f"above {REGISTERS_PER_MULTIPROCESSOR}; state its __launch_bounds__"
        )
    return found


def occupancy(kernel: Resources, architecture: int) -> float:
    """Estimate the resident share of a multiprocessor's warps, before dynamic shared memory."""
    limits = ARCHITECTURES[architecture]
    block_warps = -(-kernel.block_threads // 32)
    warp_registers = -(-kernel.registers // 8) * 8 * 32  # handed out 256 at a time
    block_shared_bytes = kernel.shared_bytes + limits.reserved_shared_bytes_per_block
    blocks = min(
        limits.blocks,
        limits.warps // block_warps,
        REGISTERS_PER_MULTIPROCESSOR // (warp_registers * block_warps),
        limits.shared_bytes // max(block_shared_bytes, 1),
    )
    return blocks * block_warps / limits.warps


def check_file(file: str, folder: Traversable = KERNEL_FOLDER) -> list[str]:
    """Print a line for each kernel and architecture, and return the file's faults."""
    source = kernel_source(file, folder)
    found: list[str] = []
    for architecture in ARCHITECTURES:
        try:
            kernels = compile_source(source, architecture)
        except CompileError as error:
            return [*found, f"{file} does not compile for sm_{architecture}:\n{error}"]
        for name, kernel in kernels.items():
            print(
                f"{file:<14}{name:<28} sm_{architecture:<4}{kernel.registers:>4} registers"
                f"{kernel.shared_bytes:>7} B shared{kernel.block_threads:>6} threads"
                f"{occupancy(kernel, architecture):>6.0%} occupancy"
            )
            found += [f"{file}: {name} on sm_{architecture} {why}" for why in faults(file, kernel)]
    return found


def main(arguments: list[str] | None = None, folder: Traversable = KERNEL_FOLDER) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="names of files in kernels/ (default: all)")
    files = parser.parse_args(arguments).files or kernel_files(folder)
    found = [fault for file in files for fault in check_file(file, folder)]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
