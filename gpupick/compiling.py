"""How the host's steps are compiled. Neither kind checks for a division by zero."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

# Built into the compiled functions that call it, which takes less compiling. Called from Python,
# it is plain Python.
helper = register_jitable(error_model="numpy")


def compiled(function: Callable[..., Any]) -> Any:
    """Compile what Python calls. It runs without the interpreter lock, and is kept on disk."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError, OSError):  # no folder can hold a cache
        dispatcher._cache = _PackageCache(function)
    return dispatcher


class _PackageCache(FunctionCache):
    """Numba's own goes by the function's file, and misses changes to what that imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._stem = f"{self._impl.filename_base}.{package_digest()}"
        self._cache_file = IndexDataCacheFile(self.cache_path, self._stem, package_digest())

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):  # as when the quota is full
            for file in Path(self.cache_path).glob(f"{self._impl.filename_base}.*"):
                if not file.name.startswith(self._stem):
                    file.unlink(missing_ok=True)
            super().save_overload(*arguments)


@functools.cache
def package_digest() -> str:
    sources = sorted(map(str, Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in sources)).hexdigest()[:16]
