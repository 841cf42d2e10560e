"""What the GUI shows of one micrograph."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from gpupick.facility.mark_files import MarkList
from gpupick.formats import Picks
from gpupick.formats.filaments import are_filaments, each_filament, resampled, track_px
from gpupick.formats.store.entries import Entry, Scan, Stamp, content_digest, stamp_of
from gpupick.gui.listing import stamp_text
from gpupick.gui.painting import covered_by
from gpupick.gui.pictures import Picture, mask_url, picture_of, thumbnail_of
from gpupick.gui.plan import Plan
from gpupick.gui.session import Session
from gpupick.gui.wording import for_gui
from gpupick.imaging.image import open_micrograph
from gpupick.particles.selection import Selection

LEAST_THRESHOLD = 0.01  # most peaks score lower, and none of those is a particle
_KEPT_THUMBNAILS = 1000

Json = dict[str, Any]


class Viewer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._last_scan: tuple[object, tuple[Scan, Picks]] | None = None
        self._thumbnail = functools.lru_cache(_KEPT_THUMBNAILS)(self._new_thumbnail)

    def header(self, number: int) -> Json:
        try:
            source = self._session.opened(number)
        except BaseException:
            self._session.has_shown.set()
            raise
        height, width = source.shape_yx
        return {
            "width": width,
            "height": height,
            "pixelSize": source.pixel_size_angstrom,
            "content": content_digest(source.entry.path),
            "stamp": stamp_text(stamp_of(source.entry.path)),
            "path": self._session.listing[number].listed_name,
        }

    def picture(self, number: int, low_pass_px: float) -> Picture:
        try:
            return picture_of(self._session.opened(number), low_pass_px)
        finally:
            self._session.has_shown.set()

    def thumbnail(self, number: int) -> bytes:
        return self._thumbnail(number, stamp_of(self._session.listing[number].path))

    def _new_thumbnail(self, number: int, _stamp: Stamp | None) -> bytes:
        return thumbnail_of(open_micrograph(self._session.listing[number]))

    def marks(self, number: int) -> Json:
        self._session.listing[number]
        with self._session.turn:
            marking = self._session.marking
            work, n_changes = marking.read(number), marking.n_changes
        paint = mask_url(covered_by(work.paint))
        return {"changes": n_changes, "marks": work.marks, "paint": paint}

    def peaks_key(self, plan: Plan) -> str:
        """Return a cache key for the peaks. Particles are thresholded in the browser."""
        chosen = plan.settings.threshold
        has_say = self._session.traces_filaments or (chosen or 0) < LEAST_THRESHOLD
        threshold = chosen if has_say else None
        return f"{plan.scan_key} {self._session.marking.n_changes} {threshold}"

    def peaks(self, number: int) -> Json:
        """Return the candidates for any threshold. Without a model there are none."""
        with self._session.turn:
            plan, entry = self._session.at(number)
            key = self.peaks_key(plan)
        if not (found := plan.has_picks and self._peaks(plan, number, entry)):
            return {"key": key, "candidates": None}
        (scan, peaks), chosen = found, plan.settings.threshold
        own = plan.selection(number, entry, scan, None)
        least = min(own.threshold, LEAST_THRESHOLD, 1 if chosen is None else chosen)
        candidates = replace(own, threshold=least).apply(peaks, scan.shape_yx, scan.diameter_px)
        described = {
            "key": key,
            "threshold": own.threshold,
            "diameter": scan.diameter_px,
            "remark": scan.remark and f"this micrograph is {for_gui(scan.remark)}",
            "mask": mask_url(scan.mask),
        }
        if not are_filaments(peaks):
            each = zip(candidates.xy[:, None].round(1).tolist(), candidates.score, strict=True)
            return described | {"candidates": [{"points": xy, "score": s} for xy, s in each]}
        selection = plan.selection(number, entry, scan, chosen)
        segments = selection.apply(peaks, scan.shape_yx, scan.diameter_px)
        unused = _unused(plan.marked(number).particles, segments, selection, scan.diameter_px)
        return described | {
            "candidates": [
                {"points": one.xy.round(1).tolist(), "score": one.score.max()}
                for one in _with_weaker(segments, candidates, selection.threshold)
            ],
            "segments": np.c_[segments.xy, segments.angle_deg].round(1).tolist(),
            "remark": unused or described["remark"],
        }

    def _peaks(self, plan: Plan, number: int, entry: Entry | None) -> tuple[Scan, Picks] | None:
        """The last scan is cached, so a new mark changes the picks without a rescan."""
        key, last = (number, plan.scan_key_of(number, entry)), self._last_scan
        if not last or last[0] != key:
            if (stored := plan.stored_peaks(number, entry)) or not plan.learned:
                return stored
            last = self._last_scan = key, plan.scan(number, entry)
        scan, peaks = last[1]
        return scan, plan.marked(number).apply(peaks, scan)


def _with_weaker(segments: Picks, candidates: Picks, threshold: float) -> list[Picks]:
    """Return the filaments that are picked, and those that a lower threshold would add."""
    weaker = (one for one in each_filament(candidates) if one.score.max() < threshold)
    return [*each_filament(segments), *weaker]


def _unused(drawn: MarkList, segments: Picks, selection: Selection, width_px: float) -> str:
    """Return why a drawn filament has no segments, or "" if all have some."""
    from scipy.spatial import cKDTree

    tree, least_widths = cKDTree(segments.xy), selection.segmenting.min_length
    for line in (np.array(mark, float) for mark in drawn):
        if tree.query(resampled(line, width_px / 4))[0].min() > width_px / 2:
            if (length_widths := track_px(line)[-1] / width_px) < least_widths:
                return (
                    f"a drawn filament is {length_widths:.1f} widths long, and those under "
                    f"{least_widths:.3g} get no segments. It still teaches the model"
                )
            return "a drawn filament gets no segments, as it bends or lies by another or the edge"
    return ""
