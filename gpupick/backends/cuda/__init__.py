"""The CUDA backend: CuPy for memory and streams, the kernels in `kernels/` for all else."""
