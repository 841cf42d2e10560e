"""Picks a mixture. Each species gets an ordinary output folder, which knows the others' models."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from gpupick.errors import UsageError
from gpupick.facility.job import Job
from gpupick.facility.own_model import OwnModel
from gpupick.facility.run import Run, Shard
from gpupick.facility.scanning import SHARED_MICROGRAPHS, latest_scans
from gpupick.facility.settings import Settings
from gpupick.formats import Micrograph
from gpupick.formats.folders import absolute
from gpupick.formats.store import SPECIES_NOTE, Store
from gpupick.progress import Progress

_log = logging.getLogger(__name__)


def species_in(out: Path) -> dict[str, str | None]:
    """Return each species of a folder, with the path of its labels if it had any."""
    return Store(out).read_json(SPECIES_NOTE, {})


def pick_species(
    job: Job,
    given: Mapping[str, Path],
    micrographs: Sequence[Micrograph],
    shard: Shard | None,
    progress: Progress,
) -> dict[str, Run]:
    """`given` has a model or labels for each new species. The folder keeps the earlier ones."""
    top, names = Store(job.out), species_in(job.out)
    names |= {n: None if p.suffix.lower() == ".npz" else absolute(p) for n, p in given.items()}
    if top.exists:
        raise UsageError(f"{job.out}: holds the picks of one species; give another folder")
    if len(names) < 2:
        raise UsageError("--species is for a mixture; give it for each of two species or more")
    labels = {n: Path(p) for n, p in names.items() if p and (n in given or Path(p).exists())}
    jobs, models = {}, {}
    for name in names:
        _log.info("Species %s", name)
        jobs[name] = _job_of(job, name, given.get(name), labels)
        with closing(Run(jobs[name], progress)) as run:
            if name not in given and not (run.settings.model or OwnModel(run.store).data):
                raise UsageError(f"{run.store.path}: has no model; give --species {name}=PATH")
            run.prepare(run.expect(micrographs))
            assert run.model is not None
            if run.model.traces_filaments:
                raise UsageError(f"{name} is of filaments; pick them by a run of their own")
        kept = Settings.kept_in(run.store).changed(jobs[name].changes).model
        models[name] = absolute(kept or OwnModel(run.store).path)
    if len({Path(path).read_bytes() for path in models.values()}) < len(models):
        raise UsageError("two species have the same model; give each its own")
    with top.locked("species"):
        top.write_json(SPECIES_NOTE, names)
    with ExitStack() as stack:
        stack.callback(latest_scans.clear)
        runs = {}
        for name, own in jobs.items():
            others = {"species": tuple(path for other, path in models.items() if other != name)}
            own = replace(own, changes={**own.changes, **others}, training=job.training)
            runs[name] = stack.enter_context(closing(Run(own, progress, is_quiet=True)))
            micrographs = runs[name].expect(micrographs)
            runs[name].follow_folder()
        listed = list(filter(shard.holds, micrographs)) if shard else micrographs
        for start in range(0, max(len(listed), 1), SHARED_MICROGRAPHS):
            for run in runs.values():
                run.pick(listed[start : start + SHARED_MICROGRAPHS])
    for run in runs.values():
        if run.usage_error:
            raise run.usage_error
    return runs


def _job_of(job: Job, name: str, source: Path | None, labels: Mapping[str, Path]) -> Job:
    """A species with labels learns the others' as negatives."""
    job = replace(job, out=job.out / name)
    if not source:
        return job
    if name not in labels:
        return replace(job, changes={**job.changes, "model": absolute(source)})
    negatives = tuple(path for other, path in labels.items() if other != name)
    training = replace(job.training, labels=(source,), negatives=negatives)
    return replace(job, changes={**job.changes, "model": None}, training=training)
