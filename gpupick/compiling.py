"""Numba decorators for CPU code: `compiled` and `helper`. Neither checks for division by zero."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

# For functions that compiled code calls: they are built into the caller, which compiles faster.
# Called from Python, they run as plain Python. Forced inlining speeds up the scan's inner loop.
helper = register_jitable(error_model="numpy", forceinline=True)
failed_saves: list[OSError] = []  # these only slow a run, but fail `gpupick compile`


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError, OSError):  # no folder can hold a cache
        dispatcher._cache = _PackageCache(function)
    return dispatcher


def cache_folder() -> Path | None:
    """Return where this file's compiled code would be written, if anywhere."""
    with suppress(RuntimeError, OSError):
        return Path(FunctionCache(compiled).cache_path)
    return None


def installed_cache_folder(source: str = __file__) -> Path:
    return Path(source).with_name("__pycache__")


class _PackageCache(FunctionCache):
    """Keyed by the whole package. Numba's cache misses changes to a function's imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        installed = installed_cache_folder(function.__code__.co_filename)
        self._cache_file = _Overloads(Path(self.cache_path), installed, self._impl.filename_base)

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except OSError as error:  # as when the quota is full
            failed_saves.append(error)


@dataclass(frozen=True)
class _Overloads:
    """A function's cached code, for each signature and processor.

    The install's cache is read even if it is read-only. Each overload has its own index file,
    since processes that add to a shared index at once can swap their entries.
    """

    writable: Path
    installed: Path
    name: str

    def load(self, key: Any) -> Any:
        for folder in dict.fromkeys([self.installed, self.writable]):
            with suppress(OSError, EOFError, pickle.UnpicklingError):  # damaged, so compile again
                if code := self._file(folder, key).load(key):
                    return code
        return None

    def save(self, key: Any, code: Any) -> None:
        for file in self.writable.glob(f"{self.name}.*"):
            if package_digest() not in file.name:
                file.unlink(missing_ok=True)
        self._file(self.writable, key).save(key, code)

    def _file(self, folder: Path, key: Any) -> IndexDataCacheFile:
        stem = f"{self.name}.{package_digest()}.{_digest(repr(key).encode())}"
        return IndexDataCacheFile(folder, stem, package_digest())


@functools.cache
def package_digest() -> str:
    sources = sorted(map(str, Path(__file__).parent.rglob("*.py")))
    return _digest(b"".join(Path(file).read_bytes() for file in sources))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
