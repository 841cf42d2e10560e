"""The scan and trace steps: from a prepared image to the axes of its filaments."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY, Orientations, frames_for
from gpupick.backends.protocol import SCORE_ONE, Backend, Cascade, to_host
from gpupick.engine.cascade import template_weights, unit_score
from gpupick.filaments.junctions import untangled
from gpupick.filaments.symmetry import is_symmetric
from gpupick.filaments.tracing import (
    HIDDEN_LOG_ODDS,
    LEAST_LOG_ODDS,
    Trace,
    hidden,
    pixels_at,
    trace_hits,
)
from gpupick.formats import Picks
from gpupick.formats.filaments import TRACK_LENGTH, direction_deg, numbered, track_px
from gpupick.imaging.scale import to_stored

EVEN_EVIDENCE = 30.0  # the summed log odds of a trace whose score is 0.5
_EVIDENCE_PER_LOG_ODDS = 5.0  # about ten neighbours see the same pixels, so they count for less
_LEAST_EVIDENCE = 8.0  # a trace with less is noise
_SAMPLES_PER_SIDE = 24
_USUAL_CLUTTER = 1.15  # relative to the training images' clutter


@dataclass(frozen=True, eq=False)
class Tracer:
    """A cascade for the window on a filament's axis, and the `clutter_of` its training images."""

    cascade: Cascade
    orientations: Orientations
    clutter: float

    def scan(
        self, backend: Backend, channels: NDArray[np.uint8], mask: NDArray[np.bool_]
    ) -> NDArray[np.uint32]:
        """Return the (h, w) hits in a (1, h, w) image.

        An image with more clutter than usual has its contrast reduced first, which keeps a constant
        false alarm rate (CFAR). Otherwise a field of crowded particles would give many faint lines.
        """
        gain = _USUAL_CLUTTER * self.clutter / clutter_of(channels, mask, self.cascade)
        if gain < 1:
            dimmed = np.rint((np.arange(256) - NEUTRAL_GREY) * gain) + NEUTRAL_GREY
            channels = dimmed.astype(np.uint8).take(channels)
        frames = frames_for(mask.shape, self.cascade.window_px, self.orientations)
        found = backend.scan(backend.tables(channels[None], frames), frames, self.cascade)
        return hidden(to_host(backend, found)[0], mask)

    def traces(self, hits: NDArray[np.uint32], channels: NDArray[np.uint8]) -> list[Trace]:
        found = (t for t in trace_hits(hits, self.orientations) if t.evidence >= _LEAST_EVIDENCE)
        return untangled([trace for trace in found if is_symmetric(trace.xy, channels)])


def clutter_of(channels: NDArray[np.uint8], mask: NDArray[np.bool_], cascade: Cascade) -> float:
    """Return the matched filter's median absolute response, in log odds, along both axes."""
    side = cascade.window_px
    weights, responses = template_weights(cascade.template, 1, side)[0], [np.empty(0, np.int64)]
    if min(mask.shape) >= side:
        y, x = (np.linspace(0, n - side, _SAMPLES_PER_SIDE).astype(np.int64) for n in mask.shape)
        grid = np.lib.stride_tricks.sliding_window_view(channels[0], (side, side))[y[:, None], x]
        windows = grid[~mask[y[:, None] + side // 2, x + side // 2]].astype(np.int32) - NEUTRAL_GREY
        responses = [
            np.einsum("nyx,yx->n", windows, w.astype(np.int32)) for w in (weights, weights.T)
        ]
    response = np.abs(np.concatenate(responses))
    return max(float(np.median(response)) if len(response) else 0, 1) / SCORE_ONE


def as_axes(
    traces: list[Trace], mask: NDArray[np.bool_], step_px: float, pixel_size_angstrom: float | None
) -> Picks:
    """Return the points of traces in stored pixels, the best filament first.

    Every point has its filament's score. Points under the mask or in a gap have no angle. A trace
    is split at an ambiguous junction, since merging two filaments would mix their polarities.
    """
    filaments = []
    for trace in sorted(traces, key=lambda trace: -trace.evidence):
        xy = to_stored(trace.xy, step_px)
        log_odds = (trace.evidence - EVEN_EVIDENCE) / _EVIDENCE_PER_LOG_ODDS
        is_hidden = mask[pixels_at(trace.xy, mask.shape)] | _is_in_gap(trace)
        angle_deg = np.where(is_hidden, np.nan, direction_deg(xy))
        axis = Picks(xy, np.full(len(xy), unit_score(log_odds * SCORE_ONE)), angle_deg)
        track = {TRACK_LENGTH: track_px(xy) * (pixel_size_angstrom or 1)}
        ends = itertools.pairwise((0, *trace.doubts, len(xy)))
        filaments += [axis.with_columns(track)[start:stop] for start, stop in ends]
    return numbered(filaments)


def _is_in_gap(trace: Trace) -> NDArray[np.bool_]:
    """Mark the points with no hit within a width: a break was bridged, or ice lies there."""
    has_hit = np.pad((trace.log_odds > LEAST_LOG_ODDS) & (trace.log_odds != HIDDEN_LOG_ODDS), 2)
    return np.convolve(has_hit, np.ones(5, np.int64), "valid") == 0
