"""How the host's steps are compiled. Neither kind checks for a division by zero."""

import numba
from numba.extending import register_jitable

# Called from Python. It runs without the interpreter lock, and is kept on disk.
compiled = numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)

# Built into the compiled functions that call it, which takes less compiling. Called from Python,
# it is plain Python.
helper = register_jitable(error_model="numpy")
