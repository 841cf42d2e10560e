"""Opens the file of a model of particles or filaments, and checks every value in it."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gpupick.backends.frames import Orientations
from gpupick.backends.protocol import ORIENTATION_BITS
from gpupick.engine import model_file
from gpupick.engine.cascade import MAX_WINDOW_PX, unit_score
from gpupick.filaments.tracing import WIDTH_PX
from gpupick.particles.detector import Detector
from gpupick.particles.filament_model import FilamentModel
from gpupick.particles.masks import AUTO_MASKS
from gpupick.particles.mixture import N_BINS, Mixture
from gpupick.particles.model import CONTRASTS, KIND, Model
from gpupick.particles.occupancy import ReferenceSkew
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.probability import SAME_PARTICLE_DIAMETERS, Calibration


def load_model(path: str | Path) -> Model:
    with model_file.open_model(path, KIND) as (_, settings, arrays):
        if "threshold_fixed_point" in settings:
            settings = _from_format_1(settings)
        common = _common_fields(settings, arrays)
        if "filament_clutter" in settings:
            if common["detector"].diameter_px != WIDTH_PX:
                raise ValueError("its working width is impossible")
            return FilamentModel(**common, clutter=_number(settings, "filament_clutter", 1e-9))
        calibration, usual_skew = settings["calibration"], settings["usual_skew"]
        return ParticleModel(
            **common,
            calibration=None if calibration is None else _calibration(calibration),
            usual_skew=None if usual_skew is None else _usual_skew(usual_skew),
            mixture=_mixture(settings) if "mixture" in settings else None,
        )


def _common_fields(settings: dict[str, Any], arrays: model_file.Arrays) -> dict[str, Any]:
    detector = Detector(
        model_file.cascade_from(arrays, n_channels=1),
        _orientations(**settings["orientations"]),
        _number(settings, "working_diameter_px", 1, MAX_WINDOW_PX),
        _number(settings, "suppression_working_px", 0, MAX_WINDOW_PX),
        by_components=bool(settings["by_components"]),
        on_candidates=bool(settings.get("on_candidates")),  # absent in format 1
    )
    if settings["contrast"] not in CONTRASTS:
        raise ValueError("its contrast is impossible")
    if not set(settings["auto_masks"]) <= set(AUTO_MASKS):
        raise ValueError("its kinds of mask are impossible")
    if not np.min(shapes := settings["training_shapes"]) >= 1:
        raise ValueError("its training shapes are impossible")
    known = settings["diameter_angstrom"] is not None
    return {
        "detector": detector,
        "threshold": _number(settings, "threshold", 0, 1),
        "diameter_angstrom": _number(settings, "diameter_angstrom", 1e-9) if known else None,
        "diameter_px": _number(settings, "diameter_px", 1e-9, 1e5),
        "training_shapes": tuple((int(rows), int(columns)) for rows, columns in shapes),
        "contrast": settings["contrast"],
        "average": arrays["average"],
        "training": _training(settings["training"]),
        "auto_masks": tuple(settings["auto_masks"]),
    }


def _from_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    diameter_px, training = _number(settings, "diameter_px", 1e-9), settings["training"]
    area = max(math.prod(settings["training_shapes"][0]), 1) / diameter_px**2
    size = settings["diameter_angstrom"]
    training["picks_per_square_diameter"] = training["picks_per_micrograph"] / area
    training["pixel_sizes_angstrom"] = [size / diameter_px] if size else []
    threshold = float(unit_score(_number(settings, "threshold_fixed_point", -1e9, 1e9)))
    added = {"calibration": None, "usual_skew": None, "auto_masks": AUTO_MASKS}
    return settings | added | {"threshold": threshold}


def _calibration(fields: dict[str, Any]) -> Calibration:
    return Calibration(
        _number(fields, "slope", 1e-9),
        _number(fields, "intercept", -1e9),
        _number(fields, "spacing_diameters", SAME_PARTICLE_DIAMETERS + 1e-9, 10),
    )


def _usual_skew(fields: dict[str, Any]) -> ReferenceSkew:
    return ReferenceSkew(_number(fields, "median", 0), _number(fields, "spread", 1e-12))


def _mixture(settings: dict[str, Any]) -> Mixture:
    _number(settings["training"], "presence", 0, 1)
    parts = np.array([settings["mixture"][name] for name in ("false_peaks", "particles")], float)
    if parts.shape != (2, N_BINS) or not ((parts > 0) & (parts < 1e6)).all():
        raise ValueError("its mixture is impossible")
    return Mixture(*map(tuple, parts.tolist()))


def _training(found: dict[str, Any]) -> dict[str, Any]:
    """Check what summaries and `inspect` will read."""
    for name in ("micrographs", "labels", "seeds", "projections", "picks_per_micrograph"):
        _number(found, name, 0)
    _number(found, "picks_per_square_diameter", 0)
    if min(found["pixel_sizes_angstrom"], default=1) <= 0:
        raise ValueError("its pixel sizes are impossible")
    if found["held_out_recall"] is not None:
        _number(found, "held_out_recall", 0)
    if not all(isinstance(doubt, str) for doubt in found.get("doubts", [])):
        raise ValueError("its doubts are no text")
    if "learner" not in found["options"] or min(found["windows_left"]) < 0:
        raise ValueError("its record of training is impossible")
    return found


def _number(settings: dict[str, Any], name: str, least: float, most: float = math.inf) -> float:
    if not (least <= settings[name] <= most and math.isfinite(settings[name])):
        raise ValueError(f"its {name} is impossible")
    return float(settings[name])


def _orientations(per_quarter: int, quarters: int) -> Orientations:
    if quarters not in (1, 2, 4) or per_quarter * quarters not in range(
        1, 1 + (1 << ORIENTATION_BITS)
    ):
        raise ValueError("its number of orientations is impossible")
    return Orientations(int(per_quarter), int(quarters))
