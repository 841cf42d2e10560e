"""Searches folders. Paths stay strings here, since a folder may hold a million."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from gpupick.formats.reading import reading


def absolute(path: str | Path) -> str:
    """Return the path without `.` and `..`. Links stay, since their names are the ones in use."""
    return os.path.abspath(path)  # noqa: PTH100


def files_under(folder: str, excluded: Collection[str] = ()) -> Iterator[str]:
    """Yield every file but hidden ones in order of name, following links to folders once."""
    visited = set()

    def walk(current: Path, prefix: str) -> Iterator[str]:
        with reading(current, "folder"):
            status = current.stat()
            if (status.st_dev, status.st_ino) in visited:
                return
            visited.add((status.st_dev, status.st_ino))
            with os.scandir(current) as scan:
                entries = sorted((entry.name, _is_folder(entry)) for entry in scan)
        for name, is_folder in entries:
            if name.startswith(".") or name == "lost+found":
                continue
            if not is_folder:
                yield prefix + name
            elif absolute(prefix + name) not in excluded:
                yield from walk(current / name, f"{prefix}{name}/")

    return walk(Path(folder), folder.rstrip("/") + "/")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """A link that cannot be followed passes for a file, so that it fails alone when opened."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
