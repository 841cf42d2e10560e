"""Simulated micrographs with exact truth."""

from .ctf import apply_ctf, ctf
from .density_map import DensityMap, project_map
from .filaments import FILAMENT_SHAPES, FilamentSpecimen, SimulatedFilaments, simulate_filaments
from .layout import view_rotations
from .micrograph import SimulatedMicrograph, simulate
from .shapes import SHAPES
from .specimen import Specimen

__all__ = [
    "FILAMENT_SHAPES",
    "SHAPES",
    "DensityMap",
    "FilamentSpecimen",
    "SimulatedFilaments",
    "SimulatedMicrograph",
    "Specimen",
    "apply_ctf",
    "ctf",
    "project_map",
    "simulate",
    "simulate_filaments",
    "view_rotations",
]
