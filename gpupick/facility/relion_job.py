"""What RELION expects of an External job: exit markers, output nodes and a way to abort."""

import logging
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpupick.errors import InputError
from gpupick.facility.stopping import Stopped
from gpupick.formats.coordinates.star import star_lines
from gpupick.formats.micrograph import relion_stem
from gpupick.formats.output import STATE, OutputFolder, atomic_path, read_if_there, write_bytes
from gpupick.formats.store.entries import Entry
from gpupick.formats.store.lists import LIST

SUCCESS, FAILURE, ABORTED = (f"RELION_JOB_EXIT_{end}" for end in ("SUCCESS", "FAILURE", "ABORTED"))
ABORT_REQUEST = "RELION_JOB_ABORT_NOW"
NODES, POINTER = "RELION_OUTPUT_NODES.star", "coords_suffix_autopick.star"
ABORT_POLL_S = 0.5
# The node's file and its type's label. 3.1 reads a number instead, and ignores the label.
NODE_OF_VERSION = {
    "3.1": (POINTER, "MicrographsCoords.star.relion.autopick"),
    "4": (LIST, "MicrographsCoords.star.relion.autopick"),
    "5": (LIST, "MicrographCoordsGroup.star.relion.autopick"),
}
COORDINATES_NODE_TYPE = "2"

_log = logging.getLogger(__name__)


@contextmanager
def exit_markers(job_folder: Path) -> Iterator[None]:
    """Leave the one marker that says how the block ended. RELION ignores the exit status."""
    for marker in (SUCCESS, FAILURE, ABORTED):
        (job_folder / marker).unlink(missing_ok=True)
    request, marker = job_folder / ABORT_REQUEST, FAILURE
    try:
        with _stopped_by(request):
            yield
        marker = SUCCESS
    except Stopped:
        if request.exists():
            marker = ABORTED
            request.unlink()
        raise
    finally:
        write_bytes(job_folder / marker, b"")


@contextmanager
def _stopped_by(request: Path) -> Iterator[None]:
    if request.exists():
        raise Stopped(signal.SIGTERM)
    ended = threading.Event()

    def poll() -> None:
        while not ended.wait(ABORT_POLL_S):
            if request.exists():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                return

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        yield
    finally:
        ended.set()
        poller.join()


def project_version(job_folder: Path) -> str | None:
    """Infer RELION's version from how the job's or the project's pipeline names its nodes."""
    pipeline = read_if_there(job_folder / "job_pipeline.star") or read_if_there(
        Path("default_pipeline.star")
    )
    if not pipeline:
        return None
    if b"_rlnPipeLineNodeType" in pipeline and b"_rlnPipeLineNodeTypeLabel" not in pipeline:
        return "3.1"
    is_4 = b"MicrographsData." in pipeline and b"MicrographGroupMetadata." not in pipeline
    return "4" if is_4 else "5"


def link_for_3_1(job_folder: Path, entries: Iterable[Entry], required: bool) -> None:
    """RELION 3.1 reads no list, but finds picks by their micrograph's path. Link them there.

    For `../mics/a.mrc` that place is outside the job's folder, and all jobs share it.
    """
    file_at: dict[Path, Path] = {}
    n_taken_over = 0
    for entry in (entry for entry in entries if entry.suffix):
        file = (job_folder / f"{entry.name}{entry.suffix}").resolve()
        place = Path(f"{job_folder}/{relion_stem(entry.listed_name)}{entry.suffix}")
        place = place.parent.resolve() / place.name
        is_jobs_link = place.is_symlink() and any(
            (folder / STATE).is_dir() for folder in place.resolve().parents
        )
        is_free = place.resolve() == file or is_jobs_link or not os.path.lexists(place)
        if not is_free or file_at.setdefault(place, file) != file:
            fault = (
                f"{entry.listed_name}: RELION 3.1 would take its picks from {place}, which holds "
                "others; pick it in a new job, under a path of its own inside the project"
            )
            if required:
                raise InputError(fault)
            _log.warning("%s", fault)
        elif place.resolve() != file:
            n_taken_over += is_jobs_link
            with atomic_path(place) as temporary:
                Path(temporary).symlink_to(os.path.relpath(file, place.parent))
    if n_taken_over:
        _log.warning(
            "RELION 3.1 seeks the picks of %d micrographs outside the project in a place that all "
            "jobs share. It now finds this job's there; continue an earlier job to get its own",
            n_taken_over,
        )


def write_output_nodes(folder: OutputFolder, micrographs_star: str, version: str) -> None:
    node_file, label = NODE_OF_VERSION[version]
    node = {
        "rlnPipeLineNodeName": [str(folder.path / node_file)],
        "rlnPipeLineNodeType": [COORDINATES_NODE_TYPE],
        "rlnPipeLineNodeTypeLabel": [label],
    }
    with folder.locked("lists"):
        folder.write(POINTER, f"{micrographs_star}\n".encode(errors="surrogateescape"))
        folder.write(NODES, b"".join(star_lines({"output_nodes": node})))
