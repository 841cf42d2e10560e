"""gpupick report"""

from pathlib import Path

import click

from gpupick.cli import options
from gpupick.facility.report import write_report


@click.command("report")
@click.argument("picks", type=options.PATH)
@click.option("--out", type=options.PATH, help="[default: PICKS/report.html]")
def command(picks: Path, out: Path | None) -> None:
    """Write one self-contained HTML page about PICKS, an output folder of pick or watch."""
    page = out or picks / "report.html"
    write_report(picks, page)
    click.echo(f"Wrote {page}")
