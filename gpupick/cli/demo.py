"""gpupick demo"""

from pathlib import Path

import click

from gpupick.backends import open_backend
from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.particles.demo import run_demo


@click.command(
    "demo",
    cls=options.Command,
    epilog=options.examples("gpupick demo", "gpupick demo --filaments --out filament-demo"),
)
@click.option(
    "--out", type=options.PATH, default="gpupick-demo", show_default=True, help="A new folder."
)
@click.option("--filaments", is_flag=True, help="Trace filaments, in place of particles.")
@options.backend
def command(out: Path, filaments: bool, backend: str, threads: int | None) -> None:
    """Simulate micrographs, train, pick unseen ones, score and draw."""
    engine = open_backend(backend, threads=threads)
    click.echo("The first run also compiles, which takes about a quarter of a minute")
    with progress_bar() as progress:
        result = run_demo(out, engine, progress, filaments)
    click.echo(
        f"\nPrecision {result.precision:.3f}, recall {result.recall:.3f} "
        f"on {result.n_unseen} unseen {'filaments' if filaments else 'particles'}\n"
        f"Trained in {result.train_seconds:.1f} s, with any compilation; picked "
        f"{result.micrographs_per_second:.1f} micrographs a second "
        f"({engine.name}: {engine.describe()})\n"
        f"Overlay: {result.overlay}"
    )
