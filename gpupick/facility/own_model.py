"""The model that a folder trains for itself, and that every shard and rerun then uses."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.errors import GpupickError, InputError, UsageError
from gpupick.facility.settings import Training, fingerprint
from gpupick.formats import Micrograph, read_labels
from gpupick.formats.images.mrc import ends_in_zeros
from gpupick.formats.output import ForeignFileError, OutputFolder, digest, read_if_there
from gpupick.imaging.image import open_micrograph
from gpupick.particles.model import Model
from gpupick.progress import Progress

MODEL = "model.npz"
ENOUGH_MICROGRAPHS = 8  # to span the defocus and ice of a session
MAX_CANDIDATES = 512  # far more than training draws

_log = logging.getLogger(__name__)


class TooFewMicrographsError(InputError):
    """Training must wait for more micrographs."""

    def __init__(self, n_usable: int, n_needed: int, faults: Sequence[GpupickError]) -> None:
        example = f"; {faults[0]}" if faults else ""
        super().__init__(
            f"there are {n_usable} usable micrographs, and training needs {n_needed}{example}"
        )
        self.n_usable = n_usable


def require_own_model(folder: OutputFolder) -> None:
    try:
        with folder.locked("model"):
            folder.require_own(MODEL)
    except ForeignFileError:
        raise UsageError(
            f"{folder.path / MODEL}: was not trained by this command; give it as --model, or move "
            "it away"
        ) from None


def own_model(
    folder: OutputFolder,
    training: Training,
    micrographs: Sequence[Micrograph],
    backend: Callable[[], Backend],
    progress: Progress,
) -> Model:
    """Load the folder's model if it was trained as this one would be, or else train it."""
    labelled = _labelled(training, micrographs)
    # The micrographs are no part of the request, as more of them may come.
    path = folder.path / MODEL
    taught_by = {micrograph.name: found for micrograph, found in labelled.items()}
    if density_map := training.options.get("map"):
        taught_by["map"] = digest(read_if_there(density_map) or b"")
    request = fingerprint(training.options, taught_by)
    # Models of format 1 were asked for as dark where no contrast was given.
    as_dark = fingerprint(
        training.options | {"contrast": training.options.get("contrast") or "dark"}, taught_by
    )
    with folder.locked("model"):
        data = read_if_there(path)
        stored = folder.read_json("training", None)
        # A RELION Scheme begins with one micrograph, whose model should not pick the whole session.
        has_few = len(micrographs) < ENOUGH_MICROGRAPHS and not training.labels
        is_outgrown = folder.read_json("trained_on_few", False) and not has_few
        if (
            data
            and not is_outgrown
            and stored in ([request, digest(data)], [as_dark, digest(data)])
        ):
            model = Model.load(path)
            if stored[0] == request or model.calibration is None:
                _log.info("Using %s, which was trained earlier", path)
                return model
        if not training.labels:
            micrographs = _usable(micrographs, training)
        else:
            broken = {micrograph for micrograph in labelled if _is_broken(micrograph)}
            micrographs = [m for m in micrographs if m not in broken] or micrographs
            if len(micrographs) < training.after_micrographs:
                raise TooFewMicrographsError(len(micrographs), training.after_micrographs, [])
        if data:
            _log.info("Training again, as %s had other settings, labels or too few images", path)
        from gpupick.particles.training import train
        from gpupick.particles.training.labels import Pooled

        labels = Pooled(training.labels) if training.labels else None
        model = train(micrographs, labels, backend=backend(), progress=progress, **training.options)
        data = model.to_bytes()
        folder.write_json("training", [request, digest(data)])
        folder.write(MODEL, data)
        folder.write_json("trained_on_few", has_few)
        _log.info("Wrote %s. Reruns use it; delete it to train again", path)
        return Model.load(path)


def _labelled(training: Training, micrographs: Sequence[Micrograph]) -> dict[Micrograph, str]:
    """Return the digest of each labelled micrograph's centres."""
    if not training.labels:
        return {}
    pixel_size = training.options.get("pixel_size_angstrom")
    read = read_labels(training.labels, micrographs, pixel_size_angstrom=pixel_size)
    return {m: digest(picks.xy.tobytes()) for m, picks in read.picks.items() if len(picks)}


def _is_broken(micrograph: Micrograph) -> bool:
    """Picking reports such a file later; it must not end the training."""
    try:
        open_micrograph(micrograph)
    except InputError:
        return True
    return False


def _usable(micrographs: Sequence[Micrograph], training: Training) -> list[Micrograph]:
    """Return those fit to train on. Pixels are read only until there are enough."""
    needed = training.after_micrographs
    usable: list[Micrograph] = []
    faults: list[GpupickError] = []
    for micrograph in micrographs[:: max(1, len(micrographs) // max(MAX_CANDIDATES, 2 * needed))]:
        try:
            _check(micrograph, training.options, with_pixels=len(usable) < needed)
            usable.append(micrograph)
        except (InputError, UsageError) as fault:
            faults.append(fault)
    if len(usable) >= needed:
        return usable
    if not usable and (wrong_calls := [f for f in faults if isinstance(f, UsageError)]):
        raise wrong_calls[0]
    raise TooFewMicrographsError(len(usable), needed, faults)


def _check(micrograph: Micrograph, options: dict[str, Any], with_pixels: bool) -> None:
    source = open_micrograph(micrograph, options.get("pixel_size_angstrom"))
    if diameter_angstrom := options.get("diameter_angstrom"):
        source.diameter_px(diameter_angstrom)
    if ends_in_zeros(micrograph.path):
        raise InputError(f"{micrograph.path}: ends in zeros, so it may be half written")
    if with_pixels:
        pixels = source.pixels.read()
        if not np.isfinite(pixels).all() or pixels.min() == pixels.max():
            raise InputError(f"{micrograph.path}: is blank, or has NaN or infinite pixels")
