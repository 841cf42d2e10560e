"""Carries picks from the far to the near exposure of each defocus pair."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpupick.backends.workers import Workers
from gpupick.errors import InputError, UsageError
from gpupick.formats import Micrograph, Picks, picks_path, write_picks
from gpupick.formats.coordinates.relion import coordinate_list_bytes
from gpupick.formats.output import OutputFolder, write_bytes
from gpupick.imaging.image import open_micrograph
from gpupick.particles.acquisition import Acquisition
from gpupick.particles.export.phase_correlation import align_pair

LIST = "autopick.star"
USUAL_VOLTAGE_KV, MAX_DEFOCUS_UM = 300.0, 100.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pair:
    """Two exposures of one area. The defocus is that of the far one."""

    far: Micrograph
    near: Micrograph
    defocus_um: float
    voltage_kv: float


def pair_up(
    fars: Sequence[Micrograph],
    nears: Sequence[Micrograph],
    acquisitions: Mapping[str, Acquisition],
    defocus_um: float | None = None,
    voltage_kv: float | None = None,
) -> list[Pair]:
    """Pair two lists in order. A given defocus or voltage replaces that of the acquisitions."""
    if defocus_um and defocus_um > MAX_DEFOCUS_UM:
        raise UsageError(f"the defocus is {defocus_um:g} µm; give it in µm, such as 2.0, not in Å")
    if len(fars) != len(nears):
        raise UsageError(f"`far` has {len(fars)} micrographs and `near` {len(nears)}; give pairs")
    pairs = []
    for far, near in zip(fars, nears, strict=True):
        taken = acquisitions.get(far.listed_name, Acquisition())
        its_defocus_um = defocus_um or taken.defocus_um or 0
        if not its_defocus_um > 0:
            raise UsageError(f"{far.path}: its defocus is unknown; give `defocus_um`, in µm")
        if far.path.resolve() == near.path.resolve():
            raise UsageError(f"{far.path}: is in both `far` and `near`; give each its own files")
        its_voltage_kv = voltage_kv or taken.voltage_kv or USUAL_VOLTAGE_KV
        pairs.append(Pair(far, near, its_defocus_um, its_voltage_kv))
    return pairs


def carry_picks(
    out: Path,
    pairs: Sequence[Pair],
    picks: Mapping[Micrograph, Picks],
    pixel_size_angstrom: float | None = None,
) -> int:
    """Write the near exposures' picks and their list.

    Return the number of pairs written. Bad pairs are logged and skipped.
    """
    folder, written = OutputFolder(out, notes="paired"), []
    for name in (LIST, *(str(picks_path("", pair.near)) for pair in pairs)):
        folder.require_own(name)

    def carry(pair: Pair) -> str | InputError:
        try:
            return _carry(
                picks_path(stage, pair.near), pair, picks.get(pair.far), pixel_size_angstrom
            )
        except InputError as error:
            return error

    with folder.staging() as stage:
        for pair, outcome in zip(pairs, Workers().stream(carry, pairs), strict=True):
            if isinstance(outcome, InputError):
                _log.error("%s", outcome)
            else:
                _log.info("%s", outcome)
                written.append(pair.near)
        if written:
            files = [str(picks_path(out, near)) for near in written]
            write_bytes(
                stage / LIST, coordinate_list_bytes([m.listed_name for m in written], files)
            )
    return len(written)


def _carry(path: Path, pair: Pair, picks: Picks | None, pixel_size_angstrom: float | None) -> str:
    """Write the near exposure's picks, and return a line about them."""
    if picks is None:
        raise InputError(
            f"{pair.far.path}: has no coordinate file; pick it first, or accept it if "
            "`gpupick curate` dropped it"
        )
    far, near = (open_micrograph(side, pixel_size_angstrom) for side in (pair.far, pair.near))
    alignment = align_pair(far, near, pair.defocus_um, pair.voltage_kv)
    carried = alignment.carried(picks, near.shape_yx)
    write_picks(path, carried, pair.near, shape_yx=near.shape_yx)
    x, y = alignment.shift_xy
    return (
        f"{pair.far.name} -> {pair.near.name}: shift {x:.1f}, {y:.1f} px; "
        f"peak {alignment.peak_sd:.0f} sd; {len(carried)} of {len(picks)} picks"
    )
