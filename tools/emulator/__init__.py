"""Runs CUDA kernels, and the Python that launches them, on a machine with no GPU.

    cupy = emulated_cupy()      # pass it wherever the cupy module would go
    Kernels(cupy).launch(...)   # raises KernelFault or StreamHazard where a GPU could go wrong

NVRTC compiles each source first, then g++ compiles it against cuda.h. Each CUDA thread is a fiber
(fibers.h, scheduler.cpp), and memory.cpp checks its loads and stores. It needs x86-64 Linux, g++
and addr2line. Builds are kept in `build.cache_folder()`.

It is stricter than a GPU in these ways:

- a kernel may touch only the views that it was given;
- threads that write the same value to one place still race, and only `__syncthreads` and
  `__syncwarp` order memory;
- no thread may return while others go on to a barrier or to a warp operation that names it;
- copying a whole struct out of shared memory reads its padding too.

It does not flush float32 denormals to zero, as CuPy's kernels do. It knows a barrier by its line,
so it misses divergent calls of one helper that holds a barrier. It says nothing about speed.
"""

from tools.compile_kernels import CompileError
from tools.emulator.allocations import Counts
from tools.emulator.host_kernel import KernelFault
from tools.emulator.stand_in import emulated_cupy
from tools.emulator.streams import StreamHazard

__all__ = ["CompileError", "Counts", "KernelFault", "StreamHazard", "emulated_cupy"]
