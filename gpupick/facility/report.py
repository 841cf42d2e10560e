"""One HTML page about an output folder. It holds its pictures, and runs no script."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpupick import __version__
from gpupick.drawing.pages import render
from gpupick.drawing.plots import counts_over_time, score_histogram
from gpupick.drawing.tiles import TILE_DIAMETERS, tile_png
from gpupick.facility.classifying import classes_of
from gpupick.facility.findings import SCORE_EDGES, Findings, Tiles, evenly
from gpupick.formats.output import require_marked, write_bytes
from gpupick.formats.store.lists import TABLE, utc_text
from gpupick.particles.classes import PICKS_PER_CLASS, SAMPLE_PICKS

N_OVERLAYS, TILES_PER_ROW = 4, 12
MARK = b'<meta name="generator" content="gpupick">'  # of a report, which may be replaced


class Figure(NamedTuple):
    picture: bytes
    caption: str
    kind: str = "png"


def write_report(folder: Path, page: Path) -> None:
    require_marked(page, MARK)
    found = Findings(folder)
    html = render(
        "facility/report.html",
        name=str(folder),
        totals=_totals(found),
        scales=found.scales(),
        pictures=_pictures(found) if found.picked else None,
        remarked=[
            (entry.listed_name, entry.n_picks, entry.remark)
            for entry in found.picked
            if entry.remark
        ],
        outliers=list(_outliers(found)),
        failed=[(entry.listed_name, entry.error) for entry in found.failed],
        table_name=TABLE,
        version=__version__,
    )
    write_bytes(page, html.encode(errors="replace"))


def _totals(found: Findings) -> list[tuple[str, Any, bool]]:
    """Return each total's name and value, and whether it is better at 0."""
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
        ("micrographs picked", len(found.picked), False),
        ("median per micrograph", np.median(found.count) if found.picked else 0, False),
        ("% of the area masked", 100 * np.mean(masked_shares or [0]), False),
        ("empty or unlike training", sum(bool(entry.remark) for entry in found.picked), True),
        ("outliers", found.is_outlier.sum(), True),
        ("failed", len(found.failed), True),
    ]


def _outliers(found: Findings) -> Iterator[tuple[Any, ...]]:
    for i in np.flatnonzero(found.is_outlier):
        entry = found.picked[i]
        yield entry.listed_name, entry.n_picks, round(found.usual[i]), utc_text(entry.modified_s)


def _pictures(found: Findings) -> dict[str, Any]:
    thresholds = evenly(sorted({entry.threshold or 0 for entry in found.picked}), 3)
    times_s = np.array([entry.modified_s for entry in found.picked])
    picks, rejected = found.tiles()
    return {
        "scores": score_histogram(SCORE_EDGES, *found.score_counts(), thresholds),
        "counts": counts_over_time(times_s, found.count, found.usual, found.is_outlier),
        **_classes(found),
        "overlays": _overlays(found),
        "n_averaged": len(picks.score),
        "average": tile_png(picks.pixels.mean(axis=0)) if len(picks.score) else None,
        "gallery": _gallery(picks, rejected),
        "tile_diameters": TILE_DIAMETERS,
    }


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
    typical, worst = found.typical_and_worst(N_OVERLAYS)
    groups = {
        "Typical micrographs": typical,
        "Fewest picks": worst,
        "Unusually many picks": found.most_crowded(N_OVERLAYS),
        "Most masked": found.most_masked(N_OVERLAYS),
    }
    return {
        title: [
            Figure(jpeg, f"{entry.listed_name}: {entry.n_picks} picks", "jpeg")
            for entry, jpeg in found.overlays(entries)
        ]
        for title, entries in groups.items()
        if entries
    }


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
            for i in evenly(places.tolist(), TILES_PER_ROW)
        ]
        for title, tiles, places in rows
        if len(places)
    }
