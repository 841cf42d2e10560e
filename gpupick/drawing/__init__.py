"""Pictures of micrographs and their picks."""

from .grey import grey_picture
from .overlay import BLUE, GREEN, RED, YELLOW, Circles, overlay_bytes, overlay_picture, save_overlay

__all__ = [
    "BLUE",
    "GREEN",
    "RED",
    "YELLOW",
    "Circles",
    "grey_picture",
    "overlay_bytes",
    "overlay_picture",
    "save_overlay",
]
