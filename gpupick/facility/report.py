"""One HTML page about an output folder. It holds its pictures, and runs no script."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np

from gpupick import __version__
from gpupick.drawing.plots import counts_over_time, score_histogram
from gpupick.drawing.tiles import TILE_DIAMETERS, tile_png
from gpupick.facility.findings import SCORE_EDGES, Findings, Tiles, evenly
from gpupick.facility.summary import TABLE, Row, utc_text
from gpupick.formats.output import require_marked, write_bytes

N_OVERLAYS, TILES_PER_ROW, MAX_TABLE_ROWS = 4, 12, 100
HEAD = (  # how a report is known for one that may be replaced
    '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
    '<meta name="generator" content="gpupick">'
)
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2127; background: white;
       max-width: 1200px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 .4em; border-bottom: 1px solid #d5d9de } h3 { margin: .8em 0 .3em }
figure { margin: 0 } img { width: 100%; display: block }
figcaption, small { color: #56606b; font-size: 13px }
.grid { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(min(var(--least), 100%), 1fr)) }
.totals { --least: 180px } .charts { --least: 440px } .overlays { --least: 440px }
.tiles { --least: 88px; gap: 6px; text-align: center } .average { max-width: 260px }
.totals b { display: block; font-size: 26px } .bad { color: #b92b12 }
table { border-collapse: collapse; width: 100% }
td, th { text-align: left; padding: 3px 12px 3px 0; border-bottom: 1px solid #e6e9ec; vertical-align: top }
"""  # noqa: E501


def write_report(folder: Path, page: Path) -> None:
    require_marked(page, HEAD.encode())
    html = "\n".join(_parts(Findings(folder), str(folder)))
    write_bytes(page, html.encode(errors="replace"))


def _parts(found: Findings, name: str) -> Iterator[str]:
    yield f'{HEAD}<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>Picks in {escape(name)}</title><style>{STYLE}</style>"
    yield f"<h1>Picks in {escape(name)}</h1>"
    yield from _totals(found)
    if found.picked:
        yield from _charts(found)
        yield from _overlays(found)
        yield from _gallery(*found.tiles())
    flagged = [
        (row.listed_name, str(row.n_picks), f"{usual:.0f}", utc_text(row.modified_s or 0))
        for row, usual, is_outlier in zip(found.picked, found.usual, found.is_outlier, strict=True)
        if is_outlier
    ]
    remarked = [
        (row.listed_name, str(row.n_picks), row.remark) for row in found.picked if row.remark
    ]
    yield from _table(
        "Empty or unlike the training images", ("Micrograph", "Picks", "Remark"), remarked
    )
    yield from _table("Outliers", ("Micrograph", "Picks", "Usual", "File time"), flagged)
    yield from _table(
        "Failed", ("Micrograph", "Error"), [(r.listed_name, r.error) for r in found.failed]
    )
    yield f"<p><small>gpupick {__version__}. {TABLE} lists every micrograph.</small></p></html>\n"


def _totals(found: Findings) -> Iterator[str]:
    totals = {
        "picks": found.count.sum(),
        "micrographs picked": len(found.picked),
        "median per micrograph": np.median(found.count) if found.picked else 0,
        "% of the area masked": 100 * np.mean([r.masked_share or 0 for r in found.picked] or [0]),
        "empty or unlike training": sum(bool(row.remark) for row in found.picked),
        "outliers": found.is_outlier.sum(),
        "failed": len(found.failed),
    }
    yield '<div class="grid totals">'
    for label, value in totals.items():
        style = (
            ' class="bad"'
            if value and label in ("empty or unlike training", "outliers", "failed")
            else ""
        )
        yield f"<div{style}><b>{value:,.0f}</b>{label}</div>"
    yield f"</div><p>{'<br>'.join(map(escape, found.scales()))}</p>"


def _charts(found: Findings) -> Iterator[str]:
    thresholds = evenly(sorted({row.threshold or 0 for row in found.picked}), 3)
    times_s = np.array([row.modified_s for row in found.picked])
    scores = score_histogram(SCORE_EDGES, *found.score_counts(), thresholds)
    counts = counts_over_time(times_s, found.count, found.usual, found.is_outlier)
    yield '<h2>Scores and counts</h2><div class="grid charts">'
    yield _figure(scores, "Scores of all peaks. A rerun with another --threshold scans nothing.")
    yield _figure(counts, "Counts over time. An outlier lies far from the running median.")
    yield "</div>"


def _overlays(found: Findings) -> Iterator[str]:
    titles = ("Typical micrographs", "Worst micrographs", "Most masked")
    groups = (*found.typical_and_worst(N_OVERLAYS), found.most_masked(N_OVERLAYS))
    for title, rows in zip(titles, groups, strict=True):
        figures = [_figure(jpeg, _caption(row), "jpeg") for row, jpeg in found.overlays(rows)]
        if rows:
            missing = "The micrographs were moved or changed since they were picked."
            yield f'<h2>{title}</h2><div class="grid overlays">{"".join(figures) or missing}</div>'


def _caption(row: Row) -> str:
    return f"{row.listed_name}: {row.n_picks} picks"


def _gallery(picks: Tiles, rejected: Tiles) -> Iterator[str]:
    count = len(picks.score)
    if count:
        yield '<h2>Average pick</h2><div class="average">'
        caption = f"The mean of {count} picks, turned by their angles if they have any."
        yield _figure(tile_png(picks.pixels.mean(axis=0)), caption)
        yield "</div>"
    thirds = np.array_split(np.arange(count), 3)
    rows = [
        ("Highest third", picks, thirds[0]),
        ("Middle third", picks, thirds[1]),
        ("Lowest third", picks, thirds[2]),
        ("Just below the threshold: not picked", rejected, np.arange(len(rejected.score))),
    ]
    if count or len(rejected.score):
        yield "<h2>Picks by score</h2>"
        yield f"<small>A sample; each is {TILE_DIAMETERS:g} diameters across.</small>"
    for title, tiles, places in rows:
        if len(places):
            yield f'<h3>{title}</h3><div class="grid tiles">'
            for i in evenly(places.tolist(), TILES_PER_ROW):
                yield _figure(tile_png(tiles.pixels[i], smoothing_px=1.3), f"{tiles.score[i]:.3f}")
            yield "</div>"


def _figure(picture: bytes, caption: str, kind: str = "png") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
    text = escape(caption)
    return f'<figure><img src="{source}" alt="{text}"><figcaption>{text}</figcaption></figure>'


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if not rows:
        return
    yield f"<h2>{title}</h2><table><tr>{''.join(f'<th>{column}</th>' for column in columns)}</tr>"
    for row in rows[:MAX_TABLE_ROWS]:
        yield f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>"
    yield "</table>"
    if len(rows) > MAX_TABLE_ROWS:
        yield f"<p>These are the first {MAX_TABLE_ROWS} of {len(rows):,}.</p>"
