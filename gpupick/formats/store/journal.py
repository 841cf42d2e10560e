"""Every entry of a folder, as lines that are only ever added. A name's last line counts.

An index of hashes finds the lines that concern a call, so that it reads no others.
"""

import functools
import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.micrograph import exposure_of
from gpupick.formats.output import append_bytes, read_if_there, remove, write_bytes
from gpupick.formats.reading import reading
from gpupick.formats.store.entries import Entry

_NAME, _CONTENT, _EXPOSURE, _END = range(4)  # the index's columns; the last is a byte offset
_MOST_SHARING = 16  # only links to one file, as in a test of speed, share a content more often
_CACHED_SEARCHES = 64


class Journal:
    """Use it under the folder's lock, and then `save` what was `put`. `all` needs no lock."""

    def __init__(self, state: Path) -> None:
        self._path, self._index_path = state / "journal.jsonl", state / "journal.index"
        self.changed: dict[str, Entry] = {}
        self.replaced: list[Entry] = []  # what the changed entries were before
        self._sorted: dict[int, tuple[NDArray[np.uint64], NDArray[np.intp]]] = {}
        self._saved_with = functools.lru_cache(_CACHED_SEARCHES)(self._search)

    @property
    def n_names(self) -> int:
        return len(np.unique(self._index[:, _NAME])) + len(self.changed) - len(self.replaced)

    def all(self) -> dict[str, Entry]:
        entries = {}
        if self._path.exists():
            with reading(self._path, "output"), self._path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):  # cut off; a rerun brings the entry back
                        entry = Entry.of_json(json.loads(line))
                        entries[entry.name] = entry
        return entries | self.changed

    def get(self, name: str) -> Entry | None:
        return self.changed.get(name) or next(self._lines_with(_NAME, name), None)

    def with_content(self, content: str) -> list[Entry]:
        return [
            one
            for one in self._current(self._saved_with(_CONTENT, content))
            if one.content == content
        ]

    def of_exposure(self, location: str) -> list[Entry]:
        exposure = exposure_of(location)
        found = self._current(self._search(_EXPOSURE, exposure))
        return [one for one in found if exposure_of(one.location) == exposure]

    def put(self, entry: Entry) -> None:
        if (old := self.get(entry.name)) != entry:
            self.replaced += [old] if old and entry.name not in self.changed else []
            self.changed[entry.name] = entry

    def save(self) -> None:
        if not self.changed:
            return
        if len(self._index) + len(self.changed) > 2 * self.n_names:
            self._rewrite()
        else:
            lines, index = _encoded(self.changed.values(), self._index[-1:, _END].sum())
            append_bytes(self._path, lines)
            append_bytes(self._index_path, index.tobytes())
        self.close()

    def _rewrite(self) -> NDArray[np.uint64]:
        lines, index = _encoded(self.all().values(), 0)
        remove(self._index_path)
        write_bytes(self._path, lines)
        write_bytes(self._index_path, index.tobytes())
        return index

    @functools.cached_property
    def _index(self) -> NDArray[np.uint64]:
        data = read_if_there(self._index_path) or b""
        n_bytes = self._path.stat().st_size if self._path.exists() else 0
        if len(data) % 32 or int.from_bytes(data[-8:], "little") != n_bytes:
            return self._rewrite()  # a run was killed between the two files
        return np.frombuffer(data, "<u8").reshape(-1, 4)

    @functools.cached_property
    def _file(self) -> io.FileIO:
        return io.FileIO(self._path)

    def close(self) -> None:
        """A later search opens the files again."""
        if file := vars(self).pop("_file", None):
            file.close()
        vars(self).pop("_index", None)
        self._sorted.clear()
        self._saved_with.cache_clear()

    def _current(self, saved: list[Entry]) -> Iterator[Entry]:
        return (self.changed.get(entry.name, entry) for entry in saved)

    def _search(self, column: int, key: str) -> list[Entry]:
        names: dict[str, None] = {}
        for entry in self._lines_with(column, key) if key else ():
            if len(names := names | {entry.name: None}) == _MOST_SHARING:
                break
        return [entry for name in names for entry in islice(self._lines_with(_NAME, name), 1)]

    def _lines_with(self, column: int, key: str) -> Iterator[Entry]:
        """Yield the latest first."""
        if column not in self._sorted:
            order = self._index[:, column].argsort()
            self._sorted[column] = self._index[order, column], order
        (hashes, order), wanted = self._sorted[column], np.uint64(_hash(key))
        rows = order[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]
        for row in np.sort(rows)[::-1]:
            start = int(self._index[row - 1, _END]) if row else 0
            line = os.pread(self._file.fileno(), int(self._index[row, _END]) - start, start)
            with suppress(ValueError):  # lost in a power cut
                yield Entry.of_json(json.loads(line))


def _encoded(entries: Iterable[Entry], start: int) -> tuple[bytes, NDArray[np.uint64]]:
    lines, rows, end = io.BytesIO(), [], int(start)
    for entry in entries:
        end += lines.write(json.dumps(entry, separators=(",", ":")).encode() + b"\n")
        rows.append((*map(_hash, (entry.name, entry.content, exposure_of(entry.location))), end))
    return lines.getvalue(), np.array(rows, "<u8").reshape(-1, 4)


def _hash(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(key), digest_size=8).digest())
