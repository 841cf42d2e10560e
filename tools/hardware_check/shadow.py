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

from gpupick.backends.cuda.card import Listing
from gpupick.backends.protocol import Backend

OPERATIONS = tuple(
    name
    for name, member in vars(Backend).items()
    if inspect.isfunction(member)
    and name[0] != "_"
    and name not in ("describe", "upload", "download")
)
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
            # A host's image would be shrunk on the host.
            image = {"image": self._card.upload(given["image"])} if "image" in given else {}
            queued = dict(_arrays("found", getattr(self._card, name)(**given | image)))
            found = dict(zip(queued, self._card.download(*queued.values()), strict=True))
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
    if isinstance(value, Listing):
        yield name, value
        return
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
