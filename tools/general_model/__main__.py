"""Train the general model's networks on fresh simulations, and write them into the package.

pip install ".[training]"
python -m tools.general_model
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from gpupick.general import weights
from tools.general_model.training import PLANS, make


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--only", type=click.Choice(list(PLANS)), help="Train one of the two networks.")
@click.option("--effort", default=1.0, help="Times the usual scenes and batches.")
@click.option("--out", type=click.Path(exists=True, path_type=Path), default=weights.FOLDER)
@click.option("--refine", is_flag=True, help="Run only the last stage, from the shipped weights.")
def main(seed: int, only: str | None, effort: float, out: Path, refine: bool) -> None:
    with ProcessPoolExecutor(len(PLANS), multiprocessing.get_context("spawn")) as processes:
        names = [only] if only else PLANS
        for job in [processes.submit(make, name, seed, effort, out, refine) for name in names]:
            job.result()


if __name__ == "__main__":
    main()
