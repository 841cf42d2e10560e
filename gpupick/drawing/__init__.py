"""Pictures of micrographs and their picks."""

from .overlay import BLUE, GREEN, RED, YELLOW, Circles, grey_picture, overlay_bytes, save_overlay

__all__ = [
    "BLUE",
    "GREEN",
    "RED",
    "YELLOW",
    "Circles",
    "grey_picture",
    "overlay_bytes",
    "save_overlay",
]
