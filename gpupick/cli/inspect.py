"""gpupick inspect"""

from pathlib import Path

import click

from gpupick.cli import options
from gpupick.drawing.plots import save_features
from gpupick.errors import UsageError
from gpupick.formats.output import PNG_MARK, require_marked
from gpupick.particles.inspection import chosen_features, stage_table
from gpupick.particles.model import Model

_PICTURED_FEATURES = 47  # with the average, six full rows


@click.command(
    "inspect", cls=options.Command, epilog=options.examples("gpupick inspect picks/model.npz")
)
@click.argument("model_path", metavar="MODEL", type=options.PATH)
@click.option(
    "--out",
    type=options.PATH,
    help="The picture of the features. [default: NAME_features.png, in the current folder]",
)
def command(model_path: Path, out: Path | None) -> None:
    """Show a model's settings, its stages and its features."""
    if out and out.suffix.lower() != ".png":
        raise UsageError(f"{out}: the picture is a PNG; give a name that ends in .png")
    out = out or Path(f"{model_path.stem}_features.png")
    require_marked(out, PNG_MARK)
    model = Model.load(model_path)
    cascade = model.detector.cascade
    size = f"{model.diameter_angstrom:.4g} Å, " if model.diameter_angstrom else ""
    given = model.training["options"]
    unused = "trees" if given["learner"] == "qda" else "stages"
    settings = (f"{k}={v}" for k, v in given.items() if v is not None and k != unused)
    counts = model.training["windows_left"]
    lines = [
        f"Diameter {size}{model.diameter_px:.1f} px in training; {model.contrast} particles",
        *model.summary(),
        f"Trained with {', '.join(settings)}",
        "",
        f"On {counts[0]:,} windows of the training micrographs:",
        *stage_table(cascade, counts),
        "",
    ]
    click.echo("\n".join(lines))
    features = [
        (f"{i}: stage {stage}", boxes)
        for i, (stage, boxes) in enumerate(chosen_features(cascade), 1)
    ]
    if len(cascade.template.boxes):
        features.insert(0, ("Template", cascade.template.boxes))
    shown = features[:_PICTURED_FEATURES]
    save_features(out, model.average, shown)
    click.echo(f"Wrote {out}, with the first {len(shown)} of {len(features)} features")
