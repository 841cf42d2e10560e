"""An output folder, and the rule that gpupick replaces only what it wrote there.

A file's digest is noted before the file is written. Wherever a run is killed, the next one
therefore knows both the old file and the new for its own.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpupick.errors import GpupickError, InputError
from gpupick.facility.settings import digest
from gpupick.formats import atomic_output
from gpupick.formats.output import atomic_path
from gpupick.formats.reading import reading

FORMAT_VERSION = 1
STATE = ".gpupick"


class ForeignFileError(InputError):
    def __init__(self, path: str | Path) -> None:
        super().__init__(
            f"{path}: gpupick did not write this file, or it was edited since, so it is left as "
            "it is; move it away, or choose another --out"
        )


class OutputFolder:
    """Making one writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: is a file; give a folder for the outputs")
        version = self.read_json("folder", {}).get("format_version", FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: has folder format {version}, and this gpupick reads up to "
                f"{FORMAT_VERSION}; upgrade gpupick, or choose another folder"
            )

    def create(self) -> None:
        if not self.read_json("folder", {}):
            self.write_json("folder", {"format_version": FORMAT_VERSION})

    @contextmanager
    def locked(self, purpose: str) -> Iterator[None]:
        """Keep other processes, on any host, from the same purpose. A lock ends with its holder."""
        self.create()
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.state / f"{purpose}.lock"))
            except (OSError, NotImplementedError) as error:
                raise GpupickError(
                    f"{self.state}: cannot be locked ({error}); choose a folder that you may write "
                    "to, on a file system with locks"
                ) from None
            yield

    def read_json(self, name: str, default: Any) -> Any:
        try:
            return json.loads(read_if_there(self.state / f"{name}.json") or b"")
        except ValueError:  # missing, or lost in a power cut; it is made again
            return default

    def write_json(self, name: str, value: Any) -> None:
        write_bytes(self.state / f"{name}.json", json.dumps(value).encode())

    def require_own(self, name: str) -> None:
        """Refuse now, not after the work, if `write` would."""
        own_digest(self.path / name, self.read_json(f"written/{name}", []))

    def write(self, name: str, data: bytes) -> None:
        """Write a file that concerns the whole folder. Call it under a lock."""
        if self._claim(name, digest(data)):
            write_bytes(self.path / name, data)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty folder, whose files then move here; none does if one is in the way."""
        with self.locked("staging"), tempfile.TemporaryDirectory(dir=self.state) as temporary:
            stage = Path(temporary)
            yield stage
            changed = [
                file
                for file in sorted(stage.rglob("*"))
                if file.is_file()
                and self._claim(file.relative_to(stage).as_posix(), digest(file.read_bytes()))
            ]
            for file in changed:
                with atomic_path(self.path / file.relative_to(stage)) as target:
                    shutil.move(file, target)

    def _claim(self, name: str, new: str) -> bool:
        """Note the digest that a file is about to have. Return whether it has to be written."""
        old = own_digest(self.path / name, [new, *self.read_json(f"written/{name}", [])])
        self.write_json(f"written/{name}", [new, old])
        return old != new


def own_digest(path: str | Path, known: Collection[str]) -> str | None:
    """Return the digest of a file, or None if there is none. It must be one of those known."""
    if not os.path.lexists(path):
        return None
    found = digest(read_if_there(path) or b"") if os.path.isfile(path) else None
    if found is None or found not in known:
        raise ForeignFileError(path)
    return found


def read_if_there(path: str | Path) -> bytes | None:
    with reading(path, "output"):
        try:
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None


def write_bytes(path: str | Path, data: bytes) -> None:
    with atomic_output(path) as file:
        file.write(data)
