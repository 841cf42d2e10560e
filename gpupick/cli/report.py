"""gpupick report"""

from pathlib import Path

import click

from gpupick.cli import options
from gpupick.facility.report import write_report


@click.command("report", cls=options.Command, epilog=options.examples("gpupick report picks"))
@click.argument("picks", type=options.PATH)
@click.option("--out", type=options.PATH, help="[default: PICKS/report.html]")
def command(picks: Path, out: Path | None) -> None:
    """Write a page that shows how picking went.

    PICKS is an output folder of pick or watch. The page is one self-contained HTML file.
    """
    page = out or picks / "report.html"
    write_report(picks, page)
    click.echo(f"Wrote {page}")
