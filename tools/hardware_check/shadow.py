"""A backend that answers as a trusted one does, and tries each call on the card beside it.

The card always gets the trusted inputs, so a fault in one operation hides none in another.
"""

import dataclasses
import functools
import inspect
import threading
import traceback
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpupick.backends.protocol import Backend, FeatureBins

OPERATIONS = tuple(
    name
    for name, member in vars(Backend).items()
    if inspect.isfunction(member) and name[0] != "_" and name not in ("describe", "to_host")
)
ON_THE_CARD = ("image", "tables", "hits")  # parameters that take a device array
MAX_SAVED_BYTES = 12 << 20


class Shadow:
    def __init__(
        self, trusted: Backend, card: Any, differences: Path, tried: Collection[str] = OPERATIONS
    ) -> None:
        self._trusted, self._card, self._differences, self._tried = (
            trusted,
            card,
            differences,
            tried,
        )
        self._lock = threading.Lock()
        self.calls: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()

    def __getattr__(self, name: str) -> Any:
        is_tried = name in self._tried
        return functools.partial(self._call, name) if is_tried else getattr(self._trusted, name)

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(self._trusted, name)
        given = inspect.signature(method).bind(*arguments, **keywords).arguments
        expected, found = method(**given), {}
        wanted = dict(_arrays("expected", expected))
        try:
            result = getattr(self._card, name)(*(self._uploaded(*item) for item in given.items()))
            found = {key: self._on_host(array) for key, array in _arrays("found", result)}
            for (key, ours), theirs in zip(found.items(), wanted.values(), strict=True):
                np.testing.assert_array_equal(ours, theirs, key)
            trace = ""
        except Exception:
            trace = traceback.format_exc()
        with self._lock:
            self.calls[name] += 1
            self.failures[name] += bool(trace)
            if trace and self.failures[name] == 1:
                print(f"Call {self.calls[name]} of {name} failed:\n{trace}")
                inputs = (pair for item in given.items() for pair in _arrays(*item))
                self._save(name, found | wanted | dict(inputs))
        return expected

    def _uploaded(self, parameter: str, value: Any) -> Any:
        if isinstance(value, FeatureBins):
            return dataclasses.replace(value, bins=self._uploaded("tables", value.bins))
        if parameter not in ON_THE_CARD:
            return value
        with self._card._on_stream():
            return self._card._upload(value)

    def _on_host(self, array: Any) -> np.ndarray:
        return array if isinstance(array, np.ndarray) else self._card.to_host(array)

    def _save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        """Keep the first failure of each operation, within the size that can be brought back."""
        with zipfile.ZipFile(self._differences, "a") as archive:
            if any(member.startswith(f"{name}.") for member in archive.namelist()):
                return
            room_bytes = MAX_SAVED_BYTES - sum(member.file_size for member in archive.infolist())
            for key, array in arrays.items():
                if array.nbytes > room_bytes / 2:
                    print(f"{name}.{key} is too large to keep")
                    continue
                room_bytes -= array.nbytes
                with archive.open(f"{name}.{key}.npy", "w") as file:
                    np.save(file, array)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield every array and number in a value, by a dotted name."""
    if dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, tuple | list):
        parts = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    else:
        if value is not None:
            yield name, value if hasattr(value, "__cuda_array_interface__") else np.asarray(value)
        return
    for key, part in parts.items():
        yield from _arrays(f"{name}.{key}", part)
