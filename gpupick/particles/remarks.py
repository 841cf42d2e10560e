"""Remarks: warnings about a micrograph whose picks may be unreliable."""

import math

from gpupick.formats import Picks
from gpupick.formats.micrograph import SAME_PIXEL_SIZE
from gpupick.formats.verdict import Verdict
from gpupick.imaging.image import Image
from gpupick.particles.model import Model, WorkingImage
from gpupick.particles.selection import BORDER_DIAMETERS, Selection
from gpupick.particles.verdicts import verdict_by_masks

# Multiples of the number of picks that is expected from the training images.
_NEXT_TO_NONE, _FEW_SHARE, _UNLIKE_FACTOR = 0.03, 0.1, 3.0
_CHANCE_SD = 3.0


def remark_on(
    model: Model, image: WorkingImage, peaks: Picks, verdict: Verdict | None
) -> tuple[Verdict, str]:
    """Return the verdict, and a remark if it is bad or the image is unlike the training images.

    If the model has given no verdict, the count of picks decides.
    """
    source, diameter_px = image.source, image.diameter_px
    inner = (max(side / diameter_px - 2 * BORDER_DIAMETERS, 0) for side in source.shape_yx)
    unmasked_share = image.masked.n_unmasked / image.masked.mask.size
    usual = model.training["picks_per_square_diameter"] * math.prod(inner) * unmasked_share
    count = Selection(model.threshold).n_accepted(peaks, source.shape_yx, diameter_px)
    is_chance = abs(count - usual) <= _CHANCE_SD * math.sqrt(usual + 1)
    verdict = verdict or verdict_by_masks(image.masked, is_chance or count >= _FEW_SHARE * usual)
    cause = _likely_cause(model, source)
    counts = f"{count} particles where {usual:.0f} are usual{cause}"
    if verdict != Verdict.GOOD:
        return verdict, f"judged {verdict}: {counts if unmasked_share else 'all of it is masked'}"
    # Holes vary widely in particle count, so a low count alone is suspect only if it is near 0.
    is_low = cause and (not count or (count < usual / _UNLIKE_FACTOR and not is_chance))
    is_odd = not usual * _NEXT_TO_NONE <= count <= usual * _UNLIKE_FACTOR
    is_unlike = is_low or (is_odd and not is_chance)
    return verdict, f"unlike the training images: {counts}" if is_unlike else ""


def remark_on_filaments(model: Model, image: WorkingImage, axes: Picks) -> tuple[Verdict, str]:
    """Filaments lie unevenly, so only a micrograph with none is empty."""
    has_any = bool((axes.score >= model.threshold).any())
    if (verdict := verdict_by_masks(image.masked, has_any)) == Verdict.GOOD:
        return verdict, ""
    if not image.masked.n_unmasked or has_any:
        return verdict, f"judged {verdict}: {'most' if has_any else 'all'} of it is masked"
    return verdict, f"judged {verdict}: no filaments{_likely_cause(model, image.source)}"


def _likely_cause(model: Model, source: Image) -> str:
    own_angstrom, trained = source.pixel_size_angstrom, model.training["pixel_sizes_angstrom"]
    if not (own_angstrom and trained):
        return ""
    trained_angstrom = min(trained, key=lambda size: abs(size - own_angstrom))
    if math.isclose(own_angstrom, trained_angstrom, rel_tol=SAME_PIXEL_SIZE):
        return ""
    return (
        f"; check its pixel size, {own_angstrom:.4g} Å from "
        f"{source.pixel_size_from}, as training had {trained_angstrom:.4g} Å"
    )
