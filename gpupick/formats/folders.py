"""Searches folders. Paths stay strings here, since a folder may hold a million."""

import os
from collections.abc import Collection
from pathlib import Path

from gpupick.formats.reading import reading


def absolute(path: str | Path) -> str:
    """Return the path without `.` and `..`. Links are not resolved: outputs use their names."""
    return os.path.abspath(path)  # noqa: PTH100


def from_here(path: str) -> str:
    """Return an absolute path as one would type it, if it lies in the current folder."""
    return path.removeprefix(f"{Path.cwd()}/")


def files_under(folder: str, excluded: Collection[str] = ()) -> list[str]:
    """Return every file but hidden ones in order of name, following links to folders once.

    A link that cannot be followed is listed as a file, so that only it fails, when opened.
    """
    found, visited = [], set[str]()
    for current, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        place = os.path.realpath(current)
        if place in visited or (visited and absolute(current) in excluded):
            folders.clear()
            continue
        visited.add(place)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "lost+found")
        found += [f"{current.rstrip('/')}/{name}" for name in files if name[0] != "."]
    return sorted(found, key=lambda file: file.replace("/", "\0"))  # a/b comes before a.mrc


def _refuse(error: OSError) -> None:
    with reading(error.filename, "folder"):
        raise error
