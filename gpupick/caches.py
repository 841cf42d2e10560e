"""Gives the libraries a cache folder where the install and the home folder are read-only."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def ensure_writable_caches() -> None:
    """Folders set by the user are kept. With no writable folder, each run compiles again."""
    with suppress(OSError):
        _choose_folders()


def _choose_folders() -> None:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (there may be no home)
    if "CUPY_CACHE_DIR" not in os.environ and not _is_writable(home / ".cupy"):
        os.environ["CUPY_CACHE_DIR"] = str(_private_folder() / "cupy")
    if _is_writable(Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")):
        return
    folder = _private_folder()
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))
    if not _is_writable(Path(__file__).parent / "__pycache__"):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(folder / "numba"))
        if "numba" in sys.modules:
            sys.modules["numba"].core.config.reload_config()


def _is_writable(folder: Path) -> bool:
    """Return whether the folder can be written to, or else made."""
    existing = folder if os.access(folder, os.F_OK) else folder.parent
    return os.access(existing, os.W_OK) and existing.is_dir()


def _private_folder() -> Path:
    import tempfile

    folder = Path(tempfile.gettempdir(), f"gpupick-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    # The caches hold code, so nobody else may be able to write there.
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        return Path(tempfile.mkdtemp(prefix="gpupick-cache-"))
    return folder
