"""How well picks agree with labels."""

from .curve import Curve, OperatingPoint, precision_recall
from .matching import Matching, centring_error_px, match, worst_recall

__all__ = [
    "Curve",
    "Matching",
    "OperatingPoint",
    "centring_error_px",
    "match",
    "precision_recall",
    "worst_recall",
]
