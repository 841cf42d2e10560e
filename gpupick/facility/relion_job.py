"""What RELION expects of an External job: exit markers, output nodes and a way to abort."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpupick.facility.stopping import Stopped
from gpupick.facility.summary import LIST
from gpupick.formats.coordinates.star import star_lines
from gpupick.formats.output import OutputFolder, read_if_there, write_bytes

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


def project_version(job_folder: Path) -> str:
    """Tell RELION's version from how the job's or the project's pipeline names its nodes."""
    pipeline = (
        read_if_there(job_folder / "job_pipeline.star")
        or read_if_there(Path("default_pipeline.star"))
        or b""
    )
    if b"_rlnPipeLineNodeType" in pipeline and b"_rlnPipeLineNodeTypeLabel" not in pipeline:
        return "3.1"
    is_4 = b"MicrographsData." in pipeline and b"MicrographGroupMetadata." not in pipeline
    return "4" if is_4 else "5"


def write_output_nodes(folder: OutputFolder, micrographs_star: str, version: str) -> None:
    node_file, label = NODE_OF_VERSION[version]
    node = {
        "rlnPipeLineNodeName": [str(folder.path / node_file)],
        "rlnPipeLineNodeType": [COORDINATES_NODE_TYPE],
        "rlnPipeLineNodeTypeLabel": [label],
    }
    with folder.locked("summary"):
        folder.write(POINTER, f"{micrographs_star}\n".encode(errors="surrogateescape"))
        folder.write(NODES, b"".join(star_lines({"output_nodes": node})))
