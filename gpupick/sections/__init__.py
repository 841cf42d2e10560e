"""Membranes and synapses in electron micrographs of tissue sections."""

from gpupick.sections.detection import detect
from gpupick.sections.evaluation import score_membranes, score_synapses
from gpupick.sections.model import Model
from gpupick.sections.opening import open_sections
from gpupick.sections.pictures import save_overlay
from gpupick.sections.results import Membranes, Synapses
from gpupick.sections.training import train
from gpupick.sections.unlearned import unlearned_membranes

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
