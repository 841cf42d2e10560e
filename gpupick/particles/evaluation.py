"""Scoring coordinate files against labels."""

from collections.abc import Sequence
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats import Micrograph, Picks, read_labels
from gpupick.particles.source import open_source
from gpupick.particles.training.options import TrainingOptions
from gpupick.scoring import Matching, match


def match_files(
    picks_path: Path,
    labels_path: Path,
    doubtful_path: Path | None,
    micrographs: Sequence[Micrograph],
    options: TrainingOptions,
) -> dict[Micrograph, Matching]:
    """Match the picks of every labelled micrograph. `options` gives the scale and label frame."""

    def read(path: Path, flip_y: bool = False, binning: float = 1.0) -> dict[Micrograph, Picks]:
        size = options.pixel_size_angstrom
        found = read_labels(
            path,
            micrographs,
            flip_y=flip_y,
            binning=binning,
            pixel_size_angstrom=size,
            cbox_threshold=0,
        )
        found.report()
        return found.picks

    picks, labels = read(picks_path), read(labels_path, options.flip_y, options.binning)
    doubtful = read(doubtful_path, options.flip_y, options.binning) if doubtful_path else {}
    if not any(map(len, labels.values())):
        raise InputError(f"{labels_path}: holds no labels for these micrographs")
    matchings = {}
    for micrograph, truth in labels.items():
        if micrograph not in picks:
            raise InputError(
                f"{picks_path}: holds no picks for {micrograph.path}; pick it, or leave it out"
            )
        source, found = open_source(micrograph, options.pixel_size_angstrom), picks[micrograph]
        diameter_px = options.diameter_px or source.diameter_px(options.diameter_angstrom or 0)
        ignored = doubtful.get(micrograph, Picks.at([])).xy
        matchings[micrograph] = match(
            found.xy, found.score, truth.xy, source.shape_yx, diameter_px, ignored
        )
    return matchings
