"""One HTML page about an output folder. It holds its pictures, and runs no script."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpupick import __version__
from gpupick.backends.workers import Workers
from gpupick.drawing.pages import render
from gpupick.drawing.plots import counts_over_defocus, counts_over_time, score_histogram
from gpupick.drawing.tiles import TILE_DIAMETERS, tile_png
from gpupick.facility.classifying import classes_of
from gpupick.facility.findings import SCORE_EDGES, Findings, Tiles
from gpupick.facility.sampling import evenly_spaced
from gpupick.formats.output import require_marked, write_bytes
from gpupick.formats.store.entries import Entry
from gpupick.formats.store.lists import TABLE
from gpupick.formats.verdict import Verdict
from gpupick.particles.classes import PICKS_PER_CLASS, SAMPLE_PICKS

N_OVERLAYS, TILES_PER_ROW = 4, 12
MARK = b'<meta name="generator" content="gpupick">'  # marks a report as safe to replace
_LATEST = 8
_CURATE = "To drop them, run: gpupick curate {}"
_FLAGS = {  # a title and advice for each kind
    Verdict.EMPTY: ("Empty", _CURATE),
    Verdict.CRYSTALLINE: ("Crystalline ice", _CURATE),
    Verdict.CONTAMINATED: ("Contaminated", _CURATE),
    Verdict.FILM: ("Mostly film", _CURATE),
    "doubtful": ("Doubtful", "Read their remarks at the end, and check the pixel size."),
    "few picks": ("Unusually few picks", "Look at them below."),
    "many picks": ("Unusually many picks", ""),
}

Flagged = dict[str, list[tuple[Entry, str]]]


class Figure(NamedTuple):
    picture: bytes
    caption: str
    kind: str = "png"


def write_report(folder: Path, page: Path) -> None:
    require_marked(page, MARK)
    flagged = (found := Findings(folder)).flagged()
    html = render(
        "facility/report.html",
        name=str(folder),
        totals=_totals(found),
        scales=found.scales(),
        actions=list(_actions(found, flagged, shlex.quote(str(folder)))),
        pictures=_pictures(found) if found.picked else None,
        flagged_overlays={
            f"{_FLAGS[kind][0]} ({len(each)})": _figures(
                found, evenly_spaced([e for e, _ in each], N_OVERLAYS)
            )
            for kind, each in flagged.items()
        },
        flagged=[
            (entry.listed_name, entry.n_picks, reason, entry.dropped and "dropped")
            for each in flagged.values()
            for entry, reason in each
        ],
        failed=[(entry.listed_name, entry.error) for entry in found.failed],
        table_name=TABLE,
        version=__version__,
    )
    write_bytes(page, html.encode(errors="replace"))


def _totals(found: Findings) -> list[tuple[str, Any, bool]]:
    """Return each total's name and value, and whether it should be 0."""
    masked_shares = [entry.scan.masked_share or 0 for entry in found.picked]
    counts: list[tuple[str, Any, bool]] = [("picks", found.count.sum(), False)]
    if (lengths_px := found.filament_lengths_px()) is not None:
        counts = [
            ("segments", found.count.sum(), False),
            ("filaments", len(lengths_px), False),
            ("px of median length", np.median(lengths_px or [0]), False),
        ]
    return [
        *counts,
        ("micrographs listed", len(found.picked), False),
        ("median per micrograph", np.median(found.count) if found.picked else 0, False),
        ("% of the area masked", 100 * np.mean(masked_shares or [0]), False),
        ("bad among them", found.is_bad.sum(), True),
        ("dropped by curation", sum(bool(entry.dropped) for entry in found.with_picks), False),
        ("failed", len(found.failed), True),
    ]


def _actions(found: Findings, flagged: Flagged, folder: str) -> Iterator[str]:
    """Yield what an operator has to do, the most urgent first."""
    if found.failed:
        yield f"{len(found.failed)} micrographs failed. The table at the end says why."
    yield from (f"{doubt}." for doubt in found.doubts())
    latest = [bool(entry.remark) for entry in found.with_picks[-_LATEST:]]
    if len(latest) == _LATEST and sum(latest) > _LATEST / 2:
        yield (
            f"{sum(latest)} of the last {_LATEST} micrographs are bad or doubtful. Move to another "
            "square or, if they hold particles, train a model on them."
        )
    for kind, each in flagged.items():
        if kind != "many picks" and (count := sum(not entry.dropped for entry, _ in each)):
            title, advice = _FLAGS[kind]
            yield f"{title}: {count} of {len(found.with_picks)}. {advice.format(folder)}"


def _pictures(found: Findings) -> dict[str, Any]:
    plots = Workers().start(_plots, [found])  # overlaps the rest, which rarely holds the GIL
    picks, rejected = found.tiles()
    return {
        **_classes(found),
        "overlays": _overlays(found),
        "n_averaged": len(picks.score),
        "average": tile_png(picks.pixels.mean(axis=0)) if len(picks.score) else None,
        "gallery": _gallery(picks, rejected),
        "tile_diameters": TILE_DIAMETERS,
        **next(plots),
    }


def _plots(found: Findings) -> dict[str, bytes | None]:
    thresholds = evenly_spaced(sorted({entry.threshold or 0 for entry in found.picked}), 3)
    times_s = np.array([entry.modified_s for entry in found.picked])
    return {
        "scores": score_histogram(SCORE_EDGES, *found.score_counts(), thresholds),
        "counts": counts_over_time(
            times_s, found.count, found.usual, found.is_outlier, found.is_bad
        ),
        "defocus": _by_defocus(found),
    }


def _by_defocus(found: Findings) -> bytes | None:
    um = np.array([found.defocus_um.get(entry.listed_name, np.nan) for entry in found.picked])
    return counts_over_defocus(um, found.count, found.is_bad) if np.isfinite(um).any() else None


def _classes(found: Findings) -> dict[str, Any]:
    images = found.picked_images(SAMPLE_PICKS)
    if sum(len(image.picks) for image in images) < PICKS_PER_CLASS:
        return {"classes": []}
    classes = classes_of(images)
    each = zip(classes.averages, classes.captions(), classes.trust, strict=True)
    figures = [
        (Figure(tile_png(average), f"Class {number}: {caption}"), trust)
        for number, (average, caption, trust) in enumerate(each, 1)
    ]
    return {"classes": figures, "classes_remark": classes.remark}


def _overlays(found: Findings) -> dict[str, list[Figure]]:
    typical, fewest = found.typical_and_fewest(N_OVERLAYS)
    groups = {
        "Typical micrographs": typical,
        "Fewest picks": fewest,
        "Most masked": found.most_masked(N_OVERLAYS),
    }
    return {title: _figures(found, entries) for title, entries in groups.items() if entries}


def _figures(found: Findings, entries: list[Entry]) -> list[Figure]:
    return [
        Figure(jpeg, f"{entry.listed_name}: {entry.n_picks} picks", "jpeg")
        for entry, jpeg in found.overlays(entries)
    ]


def _gallery(picks: Tiles, rejected: Tiles) -> dict[str, list[Figure]]:
    thirds = np.array_split(np.arange(len(picks.score)), 3)
    rows = [
        ("Highest third", picks, thirds[0]),
        ("Middle third", picks, thirds[1]),
        ("Lowest third", picks, thirds[2]),
        ("Just below the threshold: not picked", rejected, np.arange(len(rejected.score))),
    ]
    return {
        title: [
            Figure(tile_png(tiles.pixels[i], smoothing_px=1.3), f"{tiles.score[i]:.3f}")
            for i in evenly_spaced(places.tolist(), TILES_PER_ROW)
        ]
        for title, tiles, places in rows
        if len(places)
    }
