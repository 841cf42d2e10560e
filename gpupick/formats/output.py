"""Safe output: a file appears whole or not at all, and replaces only one that gpupick wrote.

In an output folder, gpupick recognises its files by their digests. A digest is stored before the
file is written, so after a kill either version is recognised. A standalone file, such as a report,
is recognised by a mark inside it. A format with no room for a mark never replaces other contents.
"""

import errno
import fcntl
import hashlib
import io
import json
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gpupick.errors import GpupickError, InputError
from gpupick.formats.reading import reading

FORMAT_VERSION = 3
STATE = ".gpupick"
PNG_MARK = b"tEXtSoftware\0gpupick"
MARK_WITHIN_BYTES = 1024
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextmanager
def atomic_output(path: str | Path) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` once the block ends without an error."""
    with atomic_path(path) as temporary, open(temporary, "xb") as file:
        yield file


@contextmanager
def atomic_path(path: str | Path) -> Iterator[str]:
    """As `atomic_output`, for libraries that open the file themselves."""
    folder = os.path.dirname(path) or "."
    # Hidden, so that no folder search finds it; random, since hosts of a cluster share process ids.
    temporary = f"{folder}/.gpupick-{os.urandom(8).hex()}.tmp"
    try:
        if os.access(path, os.F_OK) and not os.path.isfile(path):
            raise GpupickError(f"{path}: is a folder or a device; give the name of a file")
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        yield temporary
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError):
            raise _unwritable(path, error) from error
        raise


def _unwritable(path: str | Path, error: OSError) -> GpupickError:
    return (FullDiskError if error.errno in _FULL_DISK else GpupickError)(
        f"{path}: cannot be written ({error.strerror or error}); "
        "choose a folder that you may write to and that has free space"
    )


class FullDiskError(GpupickError):
    """The next file would fail too."""


class ForeignFileError(InputError):
    @classmethod
    def at(cls, path: str | Path, otherwise: str = "it was edited since") -> "ForeignFileError":
        return cls(
            f"{path}: gpupick did not write this file, or {otherwise}, so it is left as it is; "
            "move it away, or choose another output"
        )


class OutputFolder:
    """The constructor writes nothing. Commands with different `notes` own separate files."""

    def __init__(self, path: Path, notes: str = "written") -> None:
        self.path, self.state, self._notes = path, path / STATE, notes
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: is a file; give a folder for the outputs")
        self._version = self.read_json("folder", {}).get("format_version", 0)
        if self._version > FORMAT_VERSION:
            raise InputError(
                f"{path}: has folder format {self._version}, and this gpupick reads up to "
                f"{FORMAT_VERSION}; upgrade gpupick, or choose another folder"
            )

    @contextmanager
    def locked(self, purpose: str, wait: bool = True) -> Iterator[None]:
        """Hold the lock named `purpose` against processes on any host. It ends with its holder.

        Without `wait`, a lock that another holds raises BlockingIOError.
        """
        if self._version < FORMAT_VERSION:  # keeps older releases out of this folder
            self.write_json("folder", {"format_version": FORMAT_VERSION})
            self._version = FORMAT_VERSION
        try:
            descriptor = _locked_byte(f"{self.state}/locks", purpose, wait)
        except BlockingIOError:
            raise
        except OSError as error:
            raise GpupickError(
                f"{self.state}: cannot be locked ({error}); choose a folder that you may write "
                "to, on a file system with locks"
            ) from None
        try:
            yield
        finally:
            os.close(descriptor)

    def read_json(self, name: str, default: Any) -> Any:
        try:
            return json.loads(read_if_there(self.state / f"{name}.json") or b"")
        except ValueError:  # missing, or lost in a power cut; it is made again
            return default

    def write_json(self, name: str, value: Any) -> None:
        write_bytes(self.state / f"{name}.json", json.dumps(value).encode())

    def require_own(self, name: str) -> None:
        """Refuse before any work is done, if `write` would refuse this file."""
        own_digest(self.path / name, self.read_json(f"{self._notes}/{name}", []))

    def write(self, name: str, data: bytes) -> None:
        """Write a file that concerns the whole folder. Call it under a lock."""
        if self._claim(name, digest(data)):
            write_bytes(self.path / name, data)

    def delete(self, name: str) -> None:
        """Delete what `write` wrote, unless it was edited since."""
        with suppress(ForeignFileError):
            self.require_own(name)
            (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty folder, whose files then move here; none does if one is in the way."""
        stage = self.state / "stage"
        with self.locked("staging"):
            shutil.rmtree(stage, ignore_errors=True)  # left by a killed run
            try:
                stage.mkdir()
                yield stage
                self._move_in(stage)
            finally:
                shutil.rmtree(stage, ignore_errors=True)

    def _move_in(self, stage: Path) -> None:
        files = {file.relative_to(stage).as_posix(): file for file in sorted(stage.rglob("*"))}
        changed = [
            name
            for name, file in files.items()
            if file.is_file() and self._claim(name, digest(file.read_bytes()))
        ]
        for name in changed:
            with atomic_path(self.path / name) as target:
                shutil.move(files[name], target)

    def _claim(self, name: str, new: str) -> bool:
        """Store the digest that a file is about to have. Return whether it has to be written."""
        old = own_digest(self.path / name, [new, *self.read_json(f"{self._notes}/{name}", [])])
        self.write_json(f"{self._notes}/{name}", [new, old])
        return old != new


def _locked_byte(path: str, purpose: str, wait: bool) -> int:
    """Return the descriptor that holds a lock. The file stays, as deleting it would race.

    Record locks work across nodes, where `flock` may not. Open file description (OFD) locks belong
    to the descriptor, so they work between threads too.
    """
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, flags | os.O_CREAT, 0o666)
        with suppress(OSError):  # whoever may write to the folder must be able to lock it
            os.fchmod(descriptor, os.stat(os.path.dirname(path)).st_mode & 0o666)
    request = struct.pack(
        "hhqqi", fcntl.F_WRLCK, os.SEEK_SET, zlib.crc32(os.fsencode(purpose)) // 2, 1, 0
    )
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def require_marked(path: Path, mark: bytes, later_mark: bytes = b"") -> None:
    """Refuse, before any work, a standalone file that cannot be written or is not gpupick's."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give the name of a file")
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, path.absolute().parents))).close()
    except OSError as error:
        raise _unwritable(path, error) from error
    if path.is_file():
        with reading(path, "output"), path.open("rb") as file:
            opening = file.read(MARK_WITHIN_BYTES)
            if not opening or (mark in opening and later_mark in opening + file.read()):
                return
    if os.path.lexists(path):
        raise ForeignFileError.at(path)


def write_unmarked(path: Path, data: bytes) -> None:
    if read_if_there(path) not in (None, b"", data):
        raise ForeignFileError.at(path, "wrote other contents")
    write_bytes(path, data)


def own_digest(path: str | Path, known: Collection[str]) -> str | None:
    """Return the digest of a file, or None if there is none. Refuse one not in `known`."""
    if not os.path.lexists(path):
        return None
    found = digest(read_if_there(path) or b"") if os.path.isfile(path) else None
    if found is None or found not in known:
        raise ForeignFileError.at(path)
    return found


def read_if_there(path: str | Path) -> bytes | None:
    with reading(path, "output"):
        try:
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None


def write_bytes(path: str | Path, data: bytes) -> None:
    with atomic_path(path) as temporary, io.FileIO(temporary, "x") as file:
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) :]


def append_bytes(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise _unwritable(path, error) from error


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
