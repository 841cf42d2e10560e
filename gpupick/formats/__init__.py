"""Images and coordinates on disk. Each format converts to gpupick's frame at its own boundary."""

from gpupick.formats.coordinates.labels import Labels, read_labels
from gpupick.formats.coordinates.star import read_star, write_star
from gpupick.formats.coordinates.writing import PICK_FORMATS, picks_path, write_picks
from gpupick.formats.finding import FoundMicrographs, find_micrographs
from gpupick.formats.images import open_image
from gpupick.formats.images.image_file import ImageFile
from gpupick.formats.micrograph import Micrograph
from gpupick.formats.output import atomic_output
from gpupick.formats.picks import Picks

__all__ = [
    "PICK_FORMATS",
    "FoundMicrographs",
    "ImageFile",
    "Labels",
    "Micrograph",
    "Picks",
    "atomic_output",
    "find_micrographs",
    "open_image",
    "picks_path",
    "read_labels",
    "read_star",
    "write_picks",
    "write_star",
]
