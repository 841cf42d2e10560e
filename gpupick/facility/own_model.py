"""The model that a folder trains for itself, and that every shard and rerun then uses."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.errors import GpupickError, InputError, UsageError
from gpupick.facility.settings import Training, fingerprint
from gpupick.facility.summary import LIST, read_rows
from gpupick.formats import Micrograph, read_labels
from gpupick.formats.images.mrc import ends_in_zeros
from gpupick.formats.output import (
    ForeignFileError,
    OutputFolder,
    digest,
    read_if_there,
    remove,
    write_bytes,
)
from gpupick.imaging.image import open_micrograph
from gpupick.particles.model import Model
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.training_picture import save_picture
from gpupick.progress import Progress

MODEL = "model.npz"
ENOUGH_MICROGRAPHS = 8  # to span the defocus and ice of a session
ENOUGH_FOR_WEAK_EVIDENCE = 64  # a session may begin with several grid holes of bare ice
MAX_CANDIDATES = 512  # far more than training draws
_SIZES = {"diameter_angstrom", "diameter_px", "filament_width_angstrom", "filament_width_px"}

_log = logging.getLogger(__name__)


class TooFewMicrographsError(InputError):
    """Training must wait for more micrographs."""

    def __init__(self, n_usable: int, n_needed: int, faults: Sequence[GpupickError]) -> None:
        example = f"; {faults[0]}" if faults else ""
        super().__init__(
            f"there are {n_usable} usable micrographs, and training needs {n_needed}{example}"
        )
        self.n_usable = n_usable


class WeakEvidenceError(InputError):
    """The particles are doubtful so far, so training is to be tried on `n_needed` micrographs."""

    def __init__(self, n_tried: int, n_needed: int) -> None:
        super().__init__(
            f"it is not certain that the first {n_tried} micrographs hold particles, so their "
            f"model is not used; training is tried again on {n_needed}"
        )
        self.n_needed = n_needed


def require_own_model(folder: OutputFolder) -> None:
    try:
        with folder.locked("model"):
            if not _is_from_gui(folder):
                folder.require_own(MODEL)
    except ForeignFileError:
        raise UsageError(
            f"{folder.path / MODEL}: was not trained by this command; give it as --model, or move "
            "it away"
        ) from None


def keep_earlier_model(folder: OutputFolder, data: bytes) -> Path:
    """Save a model that is about to be replaced, and return where."""
    path = folder.path / f"earlier_model_{digest(data)[:8]}.npz"
    write_bytes(path, data)
    return path


def contrast_of_picks(path: Path) -> str | None:
    """Return that of the model which picked into a folder, given the folder or its list."""
    place = path.parent if path.name == LIST else path
    if not place.is_dir():
        return None
    folder = OutputFolder(place)
    contrast, model = folder.read_json("contrast", None), folder.path / MODEL
    return Model.load(model).contrast if not contrast and model.is_file() else contrast


def own_model(
    folder: OutputFolder,
    training: Training,
    micrographs: Sequence[Micrograph],
    backend: Callable[[], Backend],
    progress: Progress,
) -> Model:
    """Load the folder's model, or train one if there is none or the call asks for another."""
    labelled, path = _labelled(training, micrographs), folder.path / MODEL
    # The micrographs are no part of the request, as more of them may come.
    taught_by = {micrograph.name: found for micrograph, found in labelled.items()}
    if density_map := training.options.get("map"):
        taught_by["map"] = digest(read_if_there(density_map) or b"")
    with folder.locked("model"):
        model = _standing_model(folder, training) or _trained_alike(folder, training, taught_by)
        if model:
            retrain_at = 0 if is_taught(folder, model) else folder.read_json("retrain_at", 0)
            if not retrain_at or not (training.is_live or len(micrographs) >= retrain_at):
                return _reused(folder, model, training)
            _log.info("Training again, as %s was trained on too few micrographs", path)
        elif path.exists():
            _log.info("Training again, as %s had other settings or labels", path)
        elif not folder.read_json("training", None) and any(r.suffix for r in read_rows(folder)):
            _log.warning(
                "%s: its picks were made with a --model. This call gives none, so it trains one "
                "and picks again",
                folder.path,
            )
        if not training.has_examples:
            training = replace(training, options=_inherited(folder, training) | _given(training))
        if training.labels:
            usable = _without_broken(micrographs, labelled, training.after_micrographs)
        else:
            usable = _usable(micrographs, training)
        from gpupick.particles.training import train
        from gpupick.particles.training.labels import Pooled

        labels = Pooled(training.labels) if training.labels else None
        model = train(usable, labels, backend=backend(), progress=progress, **_given(training))
        retrain_at = 0 if labels else _retrain_at(model, len(micrographs))
        if training.is_live and _is_doubtful(model, len(micrographs)):
            raise WeakEvidenceError(len(micrographs), retrain_at)
        data = model.to_bytes()
        _set_aside_if_taught(folder)
        folder.write_json("training", [fingerprint(training.options, taught_by), digest(data)])
        folder.write_json("training_options", _given(training))
        folder.write_json("retrain_at", retrain_at)
        folder.write(MODEL, data)
        save_picture(model.picture, path)
        _log.info("Wrote %s. Reruns use it; delete it to train again", path)
        return Model.load(path)


def _standing_model(folder: OutputFolder, training: Training) -> Model | None:
    """Return the folder's model, unless the call brings labels or a map, or contradicts it.

    No option contradicts a model that was taught, as one trained without labels would be worse.
    """
    if training.has_examples or not (folder.path / MODEL).is_file():
        return None
    model, stored = Model.load(folder.path / MODEL), _stored_options(folder)
    agrees = all(fingerprint(stored.get(k)) == fingerprint(v) for k, v in _given(training).items())
    return model if agrees or is_taught(folder, model) else None


def is_taught(folder: OutputFolder, model: Model) -> bool:
    """Return whether the folder's model has learned from labels, a map or work in `gui`."""
    return bool(model.training["labels"] or model.training["projections"]) or _is_from_gui(folder)


def _is_from_gui(folder: OutputFolder) -> bool:
    found = digest(read_if_there(folder.path / MODEL) or b"")
    return found in folder.read_json("gui", {}).get("model_digests", ())  # see `WorkFolder`


def _given(training: Training) -> dict[str, Any]:
    return {name: value for name, value in training.options.items() if value is not None}


def _stored_options(folder: OutputFolder) -> dict[str, Any]:
    """Return the options that were given to train the folder's model, if they are known."""
    return folder.read_json("training_options", {}) if _stored_request(folder) else {}


def _inherited(folder: OutputFolder, training: Training) -> dict[str, Any]:
    """Return what earlier calls said of the particles, where this one says nothing."""
    names = {"contrast", "seed"} | (set() if _SIZES & _given(training).keys() else _SIZES)
    return {name: value for name, value in _stored_options(folder).items() if name in names}


def _stored_request(folder: OutputFolder) -> str | None:
    request, model_digest = folder.read_json("training", ("", ""))
    return request if model_digest == digest(read_if_there(folder.path / MODEL) or b"") else None


def _trained_alike(
    folder: OutputFolder, training: Training, taught_by: dict[str, str]
) -> Model | None:
    """Return the folder's model if just this request made it."""
    if not (request := _stored_request(folder)):
        return None
    model, options = Model.load(folder.path / MODEL), training.options
    # Requests of format 1 held the defaults of these two.
    as_format_1 = options | {"contrast": "dark", "seed": 0} | _given(training)
    is_format_1 = isinstance(model, ParticleModel) and model.calibration is None
    fitting = (options, as_format_1) if is_format_1 else (options,)
    return model if request in (fingerprint(asked, taught_by) for asked in fitting) else None


def _reused(folder: OutputFolder, model: Model, training: Training) -> Model:
    path, given = folder.path / MODEL, _given(training)
    _log.info("Using %s, which was trained earlier; delete it to train again", path)
    pixel_size = _stored_options(folder).get("pixel_size_angstrom")
    if pixel_size and "pixel_size_angstrom" not in given:
        _log.warning(
            "%s: was trained with --pixel-size %g, and this call goes by the files' own; give it "
            "again if theirs is wrong",
            *(path, pixel_size),
        )
    return replace(model, contrast=given.get("contrast", model.contrast))


def _set_aside_if_taught(folder: OutputFolder) -> None:
    path = folder.path / MODEL
    if (data := read_if_there(path)) and is_taught(folder, Model.load(path)):
        _log.info("The model that it replaces is kept as %s", keep_earlier_model(folder, data))
        if _is_from_gui(folder):  # `write` replaces only what it wrote
            remove(path)


def _is_doubtful(model: Model, n_micrographs: int) -> bool:
    return "weak_evidence" in model.training and n_micrographs < ENOUGH_FOR_WEAK_EVIDENCE


def _retrain_at(model: Model, n_micrographs: int) -> int:
    """Return how many micrographs would be worth a new model without labels, or 0 to keep this.

    A RELION Scheme begins with one micrograph, whose model should not pick the whole session.
    """
    if _is_doubtful(model, n_micrographs):
        return min(2 * n_micrographs, ENOUGH_FOR_WEAK_EVIDENCE)
    return ENOUGH_MICROGRAPHS if n_micrographs < ENOUGH_MICROGRAPHS else 0


def _labelled(training: Training, micrographs: Sequence[Micrograph]) -> dict[Micrograph, str]:
    """Return the digest of each labelled micrograph's centres."""
    if not training.labels:
        return {}
    pixel_size = training.options.get("pixel_size_angstrom")
    read = read_labels(training.labels, micrographs, pixel_size_angstrom=pixel_size)
    return {m: digest(picks.xy.tobytes()) for m, picks in read.picks.items() if len(picks)}


def _without_broken(
    micrographs: Sequence[Micrograph], labelled: Iterable[Micrograph], n_needed: int
) -> Sequence[Micrograph]:
    """Picking reports a broken file later; it must not end the training."""
    broken = set()
    for micrograph in labelled:
        try:
            open_micrograph(micrograph)
        except InputError:
            broken.add(micrograph)
    usable = [m for m in micrographs if m not in broken] or micrographs
    if len(usable) < n_needed:
        raise TooFewMicrographsError(len(usable), n_needed, [])
    return usable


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
