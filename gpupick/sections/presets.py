"""The settings of each preset for each kind of object.

Lengths are working pixels. A section is resampled until its objects have `size_px`, so nothing
here depends on the pixel size.
"""

from dataclasses import dataclass

from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.sections.discs.nodes import NodeSettings
from gpupick.sections.haar.training import HaarSettings

KINDS = ("membranes", "synapses")
PRESET_NAMES = ("haar", "discs")


@dataclass(frozen=True)
class Preset:
    """`size_px` is a membrane's width, or the square root of a synapse's area.

    Pixels within `mask_reach_px` of a drawn synapse, or `point_reach_px` of a point, are positive.
    """

    size_px: float
    learning: HaarSettings | NodeSettings
    least_step_px: float = 1.0
    smoothing_passes: int = 0
    mask_reach_px: float = 0.0
    point_reach_px: float = 0.0
    suppression_px: float = 0.0


_TREES = TreeSettings(depth=4, features_per_level=64)

PRESETS = {
    ("haar", "membranes"): Preset(
        size_px=4,
        learning=HaarSettings(
            window_px=13,
            trees_per_cascade=(40, 50, 70),
            trees=_TREES,
            n_features=600,
            n_positives=24_000,
            n_negatives=48_000,
            positive_share=None,
            keep_log_odds=-2.5,
        ),
    ),
    ("haar", "synapses"): Preset(
        size_px=6,
        learning=HaarSettings(
            window_px=11,
            trees_per_cascade=(200,),
            trees=_TREES,
            n_features=500,
            n_positives=6000,
            n_negatives=10_000,
            positive_share=0.03,
            keep_log_odds=-4.0,
            averages_rotations=True,
        ),
        smoothing_passes=2,
        point_reach_px=2.1,
        suppression_px=9,
    ),
    ("discs", "membranes"): Preset(
        size_px=16, learning=NodeSettings(), least_step_px=0.4, smoothing_passes=8
    ),
    ("discs", "synapses"): Preset(
        size_px=13,
        learning=NodeSettings(rounds=120, true_positive_rate=0.99),
        least_step_px=0.5,
        mask_reach_px=2.5,
        point_reach_px=7.5,
        suppression_px=23,
    ),
}
