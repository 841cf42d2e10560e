"""What the automatic masks remove, and what they cost.

python -m benchmarks.accuracy.masks DATA [--seeds 3] [--phantoms FOLDER]
"""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

import gpupick
from benchmarks.accuracy.sets import DIAMETERS_PX, PHANTOMS
from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.formats import Micrograph, find_micrographs, read_labels
from gpupick.imaging.image import open_micrograph
from gpupick.imaging.scale import border_distance_px, shrunk, to_working
from gpupick.particles.masks import PADDING, Masking, is_masked

WORKING_PX, PIECE_DIAMETERS = 20, 7
CARBON = 128  # in junk_masks/


def labelled(folder: Path, part: str) -> dict:
    micrographs = find_micrographs(folder / part).micrographs
    return read_labels(folder / f"{part}_labels", micrographs).picks


def pieces(pixels: np.ndarray, xy: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    side = PIECE_DIAMETERS * WORKING_PX
    for top in range(0, pixels.shape[0] - side + 1, side // 2):
        for left in range(0, pixels.shape[1] - side + 1, side // 2):
            yield pixels[top : top + side, left : left + side].copy(), xy - (left, top)


def costs(backend: Backend, folder: Path, part: str, diameter_px: float) -> list[float]:
    """Return the shares of area, of labels and of labels in pieces that are masked, and the ms."""
    step_px, bright = diameter_px / WORKING_PX, folder.name == "stain"
    area, lost, lost_in_pieces, seconds = [], [], [], []
    for micrograph, labels in labelled(folder, part).items():
        source = open_micrograph(micrograph)
        pixels = shrunk(backend, source, diameter_px, WORKING_PX)

        def mask_of(image, kinds=Masking.kinds, source=source):
            return Masking(kinds).apply(backend, source, image, step_px, WORKING_PX, bright).mask

        def under_mask(image, xy):
            inside = border_distance_px(xy, image.shape) >= WORKING_PX / 2
            return list(is_masked(mask_of(image), xy[inside]))

        xy = to_working(labels.xy, step_px)
        area.append(mask_of(pixels).mean())
        lost += under_mask(pixels, xy)
        lost_in_pieces += [one for piece in pieces(pixels, xy) for one in under_mask(*piece)]
        start = time.process_time()
        mask_of(pixels)
        between = time.process_time()
        mask_of(pixels, (PADDING,))
        seconds.append(between - start - (time.process_time() - between))
    return [
        *(100 * np.mean(share) for share in (area, lost, lost_in_pieces)),
        1e3 * np.mean(seconds),
    ]


def with_carbon(folder: Path) -> Iterator[tuple[Micrograph, np.ndarray]]:
    for micrograph in find_micrographs(folder / "test").micrographs:
        if (path := folder / "junk_masks" / f"{micrograph.name}.png").exists():
            yield micrograph, np.array(Image.open(path).convert("L"))


def density_on_carbon(picker: gpupick.Picker, folder: Path, diameter_px: float) -> float:
    """Return the density of picks over half a diameter inside the carbon, over that on the ice."""
    counts, areas = np.zeros(2), np.zeros(2)
    for micrograph, junk in with_carbon(folder):
        regions = distance_transform_edt(junk == CARBON) > diameter_px / 2, junk == 0
        xy = picker.pick(micrograph).xy
        counts += [is_masked(region, xy).sum() for region in regions]
        areas += [region.sum() for region in regions]
    on_carbon, on_ice = counts / areas
    return on_carbon / on_ice


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--phantoms", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", default=3)
def main(data: Path, phantoms: Path | None, seeds: int) -> None:
    logging.disable(logging.WARNING)
    backend = open_backend("cpu", threads=1)
    roots = {name: phantoms if name in PHANTOMS else data / "particles" for name in DIAMETERS_PX}
    sets = {root / name: DIAMETERS_PX[name] for name, root in roots.items() if root}
    print("| train / test | Area masked, % | Labels masked, % | In pieces, % | ms an image |")
    for folder, size in sets.items():
        both = zip(*(costs(backend, folder, part, size) for part in ("train", "test")), strict=True)
        print(f"| {folder.name} |", *(f"{train:.1f} / {test:.1f} |" for train, test in both))
    print("\n| Picks on carbon, over those on ice | Masked | With --no-auto-mask |")
    for name in ("betagal", "viral") if seeds else ():
        folder, size = data / "particles" / name, DIAMETERS_PX[name]
        for title, labels in (("50 labels", folder / "train_labels_50"), ("no labels", None)):
            ratios = []
            try:
                for seed in range(seeds):
                    options = {"diameter_px": size, "seed": seed, "backend": backend}
                    model = gpupick.train(folder / "train", labels, **options)
                    pickers = (gpupick.Picker(model, backend, auto_mask=on) for on in (True, False))
                    ratios.append([density_on_carbon(one, folder, size) for one in pickers])
            except gpupick.InputError as error:
                print(f"| {name}, {title} | refused: {error} | |")
            else:
                print(f"| {name}, {title} |", *(f"{r:.2f} |" for r in np.median(ratios, axis=0)))


if __name__ == "__main__":
    main()
