"""Membranes and synapses in electron micrographs of tissue sections."""

from gpupick.sections.detection import detect
from gpupick.sections.difference_of_gaussians import unlearned_membranes
from gpupick.sections.evaluation import score_membranes, score_synapses
from gpupick.sections.model import Model
from gpupick.sections.opening import open_sections
from gpupick.sections.results import Membranes, Synapses, save_overlay
from gpupick.sections.training import train

__all__ = [
    "Membranes",
    "Model",
    "Synapses",
    "detect",
    "open_sections",
    "save_overlay",
    "score_membranes",
    "score_synapses",
    "train",
    "unlearned_membranes",
]
