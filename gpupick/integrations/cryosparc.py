"""Picking as an External job of cryoSPARC, through cryosparc-tools."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpupick.errors import GpupickError, InputError, UsageError, as_options
from gpupick.facility.curation import curate
from gpupick.facility.job import Job
from gpupick.facility.run import Run, pick_all
from gpupick.formats import find_micrographs
from gpupick.formats.coordinates.cryosparc import EXPOSURE_PATH
from gpupick.formats.store import JOINED_CS
from gpupick.particles.model import Model
from gpupick.progress import Progress

_SLOTS = {"exposure": "micrograph_blob", "particle": "location"}
# Of a job's several outputs, these hold what it kept.
_USUAL_OUTPUTS = {
    "exposure": ("exposures_accepted", "exposures", "micrographs"),
    "particle": ("particles_selected", "particles"),
}

_log = logging.getLogger(__name__)


class Source(NamedTuple):
    job_uid: str
    output: str


def open_project(url: str | None, project_uid: str) -> Any:
    try:
        from cryosparc.tools import CryoSPARC
    except ModuleNotFoundError:
        raise UsageError(
            "this needs cryosparc-tools of your server's minor version; install it, for example by "
            "pip install 'cryosparc-tools~=5.0.0'"
        ) from None
    try:
        client = CryoSPARC(url, host=None, base_port=None) if url else CryoSPARC()
    except TypeError:
        raise UsageError("give cryoSPARC's address as --url, or in CRYOSPARC_BASE_URL") from None
    except (ValueError, RuntimeError) as error:  # no login; no connection
        raise InputError(str(error)) from None
    with _reporting_server_errors():
        return client.find_project(project_uid)


def find_source(project: Any, name: str, kind: str) -> Source:
    """Return the output that `J3` or `J3:OUTPUT` stands for. `kind` is exposure or particle."""
    job_uid, _, output = name.partition(":")
    with _reporting_server_errors():
        outputs = project.find_job(job_uid := job_uid.upper()).model.spec.outputs.root
    fitting = [key for key, spec in outputs.items() if spec.type == kind]
    if not fitting:
        raise UsageError(f"{job_uid} has no output of {kind}s; name another job")
    wanted = [output] if output else fitting if len(fitting) == 1 else _USUAL_OUTPUTS[kind]
    if found := [key for key in wanted if key in fitting]:
        return Source(job_uid, found[0])
    raise UsageError(f"give one of {', '.join(f'{job_uid}:{key}' for key in fitting)}")


def run_external_job(
    project: Any,
    workspace_uid: str,
    exposures: Source,
    labels: Source | None,
    job: Job,
    progress: Progress,
) -> Run:
    """Pick into a folder of the new job, and give it the picks and the exposures, good and bad."""
    model = job.changes.get("model")
    of_filaments = job.changes.get("filament_width") or (
        model and Model.load(model).traces_filaments
    )
    with _reporting_server_errors():
        if not Path(project.dir).is_dir():
            raise InputError(f"{project.dir}: is not here; run this where the project is mounted")
        external = project.create_external_job(workspace_uid, title="gpupick")
        _log.info("Running as job %s", external.uid)
        with _running(external, exposures, labels, has_particles=not of_filaments):
            folder, inputs = Path(external.dir), external.load_input("exposures")
            if not len(inputs):
                raise InputError(f"{':'.join(exposures)}: holds no exposures; name another output")
            inputs.save(listed := folder / "input_exposures.cs")
            if labels:
                external.load_input("labels", ["location"]).save(folder / "input_labels.cs")
                training = replace(job.training, labels=(folder / "input_labels.cs",))
                job = replace(job, training=training)
            changes = {**job.changes, "format": "star" if of_filaments else "cs"}
            job = replace(job, out=folder / "gpupick", changes=changes, inputs=(str(listed),))
            run = pick_all(job, find_micrographs(listed).micrographs, progress=progress)
            if not run.done.total():
                raise InputError(f"no exposure could be picked: {run.failed[0].error}")
            _save_exposures(external, inputs, run)
            if of_filaments:
                _log.info(
                    "To import the segments, run: gpupick extract %s --picks %s --box N --out DIR",
                    *(shlex.quote(str(path)) for path in (listed, job.out)),
                )
            else:
                _save_particles(external, run)
            for doubt in run.model.doubts if run.model else ():
                external.log(as_options(doubt), level="warning")
    return run


def _save_exposures(external: Any, inputs: Any, run: Run) -> None:
    kept = [entry.listed_name for entry in curate(run.store) if not entry.dropped]
    is_kept = np.isin([path.removeprefix(">") for path in inputs[EXPOSURE_PATH]], kept)
    own = inputs.filter_prefixes([_SLOTS["exposure"]], copy=True)
    external.save_output("exposures_accepted", own.mask(is_kept))
    external.save_output("exposures_rejected", own.mask(~is_kept))


def _save_particles(external: Any, run: Run) -> None:
    run.store.write_joined_cs()
    picks = np.load(run.store.path / JOINED_CS)
    particles = external.alloc_output("particles", picks["uid"])
    for field in set(particles.fields()) & set(picks.dtype.names):
        values = picks[field]
        particles[field] = np.char.decode(values) if values.dtype.kind == "S" else values
    external.save_output("particles", particles)


@contextmanager
def _running(
    external: Any, exposures: Source, labels: Source | None, has_particles: bool
) -> Iterator[None]:
    """The library's own `run` would mark a job that was interrupted as completed."""
    logger, handler = logging.getLogger("gpupick"), _EventLog(external)
    try:
        external.connect("exposures", *exposures, slots=[_SLOTS["exposure"]])
        if labels:
            external.connect("labels", *labels, slots=[_SLOTS["particle"]])
        if has_particles:
            external.add_output("particle", "particles", slots=["location", "pick_stats"])
        for name in ("exposures_accepted", "exposures_rejected"):
            external.add_output("exposure", name, [_SLOTS["exposure"]], passthrough="exposures")
        external.start("running")
        logger.addHandler(handler)
        yield
    except BaseException as error:
        reason = as_options(str(error)) if isinstance(error, GpupickError) else repr(error)
        external.stop(error=reason)
        raise
    else:
        external.stop()
    finally:
        logger.removeHandler(handler)


class _EventLog(logging.Handler):
    def __init__(self, external: Any) -> None:
        super().__init__()
        self._external = external

    def emit(self, record: logging.LogRecord) -> None:
        level = "warning" if record.levelno >= logging.WARNING else "text"
        with suppress(InputError), _reporting_server_errors():  # the terminal has the line too
            self._external.log(as_options(record.getMessage()), level=level)


@contextmanager
def _reporting_server_errors() -> Iterator[None]:
    from cryosparc.errors import APIError
    from httpx import TransportError

    try:
        yield
    except (APIError, TransportError) as error:
        raise InputError(f"cryoSPARC: {error}") from None
