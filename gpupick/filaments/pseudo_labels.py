"""Finds filaments without labels, for training to start from: a robust oriented ridge filter.

Each stretch of a line is cut into pieces and scored by their t statistic, so that a single blob
does not count as a line. Both flanks must be brighter than the middle, so that an edge does not.
"""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY, Orientations, placements
from gpupick.backends.median import SD_PER_MEDIAN_DEVIATION
from gpupick.backends.protocol import ORIENTATION_BITS, SCORE_LIMIT, SCORE_ONE
from gpupick.backends.rotation import cut_windows
from gpupick.backends.workers import Workers
from gpupick.filaments.mass import is_even, mass_along
from gpupick.filaments.symmetry import is_symmetric
from gpupick.filaments.tracing import LEAST_LOG_ODDS, WIDTH_PX, Trace, hidden, trace_hits

_ORIENTATIONS = Orientations(per_quarter=16, quarters=2)
_PIECE_PX, _PIECES = round(WIDTH_PX), 9
# Ridge height, in standard deviations of the noise, at which a filament is as likely as not.
_EVEN_ODDS_SD = 3.0
_LEAST_EVIDENCE = 30.0  # summed log odds of a trace
_CLEAR_EVIDENCE = 1.5 * _LEAST_EVIDENCE
_SHARE_OF_BEST = 0.3  # weaker traces may be chance; training finds them again if they are not
_WALLS_WIDTHS = (0.0, 0.3, 0.37, 0.45)  # a tube's walls lie this far from its axis; 0 is a rod


def find_pseudo_labels(
    workers: Workers, images: list[tuple[NDArray[np.uint8], NDArray[np.bool_]]]
) -> list[list[Trace]]:
    """Return the clear filaments in (1, h, w) images with their masks.

    Every cross-section profile is tried, and the one with the most evidence overall is used.
    """

    def traces_by_profile(image: tuple[NDArray[np.uint8], NDArray[np.bool_]]) -> list[list[Trace]]:
        found = (trace_hits(hidden(hits, image[1]), _ORIENTATIONS) for hits in _ridge_hits(*image))
        return [[t for t in traces if _is_filament(t, image[0])] for traces in found]

    by_profile = list(zip(*workers.map(traces_by_profile, images), strict=True))
    evidence = [sum(t.evidence for traces in each for t in traces) for each in by_profile]
    pseudo_labels = by_profile[int(np.argmax(evidence))]
    least = _SHARE_OF_BEST * max(
        (t.evidence for traces in pseudo_labels for t in traces), default=0
    )
    return [[trace for trace in traces if trace.evidence >= least] for traces in pseudo_labels]


def clear_evidence(
    traces: list[Trace], channels: NDArray[np.uint8], mask: NDArray[np.bool_]
) -> float:
    """Sum the evidence of the traces that neither chance nor a chain of ice would give."""
    clear = (t for t in traces if t.evidence >= _CLEAR_EVIDENCE and is_even(t.xy, channels, mask))
    return sum(trace.evidence for trace in clear)


def _is_filament(trace: Trace, channels: NDArray[np.uint8]) -> bool:
    """The fringes of a bright filament pass for the walls of a dark tube, but have no mass."""
    return (
        trace.evidence >= _LEAST_EVIDENCE
        and is_symmetric(trace.xy, channels)
        and bool(np.median(mass_along(trace.xy, channels)) > 0)
    )


def _one_flank(wall_widths: float) -> NDArray[np.float32]:
    """Return the cross-section filter that compares the middle, or one wall, with one flank."""
    across = np.arange(-2 * WIDTH_PX, 2 * WIDTH_PX + 1) / WIDTH_PX

    def bump(centre: float, sigma: float) -> NDArray[np.float64]:
        values = np.exp(-0.5 * ((across - centre) / sigma) ** 2)
        return values / values.sum()

    if not wall_widths:
        return (bump(0.65, 0.2) - bump(0, 0.2)).astype(np.float32)
    beside = 0.6 * bump(wall_widths + 0.22, 0.08) + 0.4 * bump(wall_widths - 0.25, 0.1)
    return (beside - bump(wall_widths, 0.07)).astype(np.float32)


def _ridge_hits(channels: NDArray[np.uint8], mask: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """Return (profiles, h, w) hits, as a scan would give them."""
    from scipy import ndimage

    height, width = channels.shape[1:]
    centre = np.array([width - 1, height - 1]) / 2
    side = _PIECE_PX * (int(np.hypot(height, width)) // _PIECE_PX + 1)
    hits = np.zeros((len(_WALLS_WIDTHS), height, width), np.uint32)
    layers = np.where(mask, NEUTRAL_GREY, [channels[0], np.full_like(channels[0], 255)])
    for number in range(_ORIENTATIONS.count):
        angle_deg = number * _ORIENTATIONS.step_deg
        at = placements([centre], [angle_deg], (side, side))
        pieces, cover = (
            frame.reshape(side, -1, _PIECE_PX).mean(axis=2, dtype=np.float32) - NEUTRAL_GREY
            for frame in cut_windows(layers, at, side)[0]
        )
        inside = cover > NEUTRAL_GREY / 2
        if not inside.any():
            continue
        cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
        for own, wall_widths in zip(hits, _WALLS_WIDTHS, strict=True):
            flank = _one_flank(wall_widths)
            sides = [ndimage.correlate1d(pieces, f, axis=0) for f in (flank, flank[::-1])]
            z = _significance(sides[0], sides[1], inside)
            v, piece = np.nonzero(z > _EVEN_ODDS_SD + LEAST_LOG_ODDS / 2)
            score = np.rint((z[v, piece].clip(max=50) - _EVEN_ODDS_SD) * SCORE_ONE).astype(np.int64)
            hit = (((score + SCORE_LIMIT + 1) << ORIENTATION_BITS) - 1 - number).astype(np.uint32)
            u = piece[:, None] * _PIECE_PX + np.arange(_PIECE_PX) - (side - 1) / 2
            down = v[:, None] - (side - 1) / 2
            x = np.rint(centre[0] + u * cos - down * sin).astype(np.int64)
            y = np.rint(centre[1] + u * sin + down * cos).astype(np.int64)
            within = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            np.maximum.at(
                own, (y[within], x[within]), np.broadcast_to(hit[:, None], x.shape)[within]
            )
    return hits


def _significance(
    left: NDArray[np.float32], right: NDArray[np.float32], inside: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Return each stretch's mean response over its standard error, less a penalty for asymmetry.

    The error comes from the whole image or from the stretch's own pieces, whichever is larger.
    """
    from scipy.ndimage import uniform_filter1d

    def along(values: NDArray[np.float32]) -> NDArray[np.float32]:
        return uniform_filter1d(values, _PIECES, axis=1, mode="constant")

    both = left + right
    usual_sd = max(SD_PER_MEDIAN_DEVIATION * np.median(np.abs(both[inside][::7])), 1e-3)
    mean, asymmetry = along(both), np.abs(along(left - right))
    variance = np.maximum(along(both * both) - mean * mean, usual_sd**2)
    return (mean - np.maximum(asymmetry - mean / 2, 0) * 2) * np.sqrt(_PIECES / variance)
