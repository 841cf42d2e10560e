"""Particle picking for cryo-EM with a boosted cascade of Haar features."""

import importlib
from typing import TYPE_CHECKING, Any

from gpupick.caches import ensure_writable_caches
from gpupick.errors import BackendError, GpupickError, InputError, UsageError

if TYPE_CHECKING:
    from gpupick.formats import Picks
    from gpupick.particles.classes import Classes, classify
    from gpupick.particles.model import Model
    from gpupick.particles.picker import Picker
    from gpupick.particles.results import draw_picks, save_picks
    from gpupick.particles.training import train

__version__ = "0.2.0"
__all__ = [
    "BackendError",
    "Classes",
    "GpupickError",
    "InputError",
    "Model",
    "Picker",
    "Picks",
    "UsageError",
    "classify",
    "draw_picks",
    "save_picks",
    "train",
]

ensure_writable_caches()

# Imported on first use, so that a command pays only for what it needs.
_MODULE_OF = {
    "Classes": "gpupick.particles.classes",
    "Model": "gpupick.particles.model",
    "Picker": "gpupick.particles.picker",
    "Picks": "gpupick.formats",
    "classify": "gpupick.particles.classes",
    "draw_picks": "gpupick.particles.results",
    "save_picks": "gpupick.particles.results",
    "train": "gpupick.particles.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gpupick' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)
