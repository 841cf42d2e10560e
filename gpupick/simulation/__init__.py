"""Simulated micrographs with exact truth."""

from .ctf import apply_ctf, ctf
from .density_map import DensityMap, project_map
from .layout import view_rotations
from .micrograph import SimulatedMicrograph, simulate
from .shapes import SHAPES
from .specimen import Specimen

__all__ = [
    "SHAPES",
    "DensityMap",
    "SimulatedMicrograph",
    "Specimen",
    "apply_ctf",
    "ctf",
    "project_map",
    "simulate",
    "view_rotations",
]
