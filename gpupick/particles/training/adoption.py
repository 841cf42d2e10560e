"""Takes confident held-out picks as labels, where the user's labels are only a sample."""

from dataclasses import replace

import numpy as np

from gpupick.particles.training.calibration import Calibration
from gpupick.particles.training.counting import membership
from gpupick.particles.training.images import TrainingImage
from gpupick.scoring import match

_COMPLETE_COVERAGE = 0.7  # where labels cover this much of the best picks, the rest were refused
_MISTAKE_QUANTILE = 0.9
_PRIOR_PICKS = 10  # an image with few picks leans on the coverage of all images


def with_adopted(
    images: list[TrainingImage], calibration: Calibration, diameter_px: float
) -> list[TrainingImage]:
    """Add each image's unlabelled picks, weighted by how sure and how needed they are."""
    best = calibration.score_at(calibration.n_picks / 2)
    judged = list(zip(calibration.peaks, calibration.is_labelled, strict=True))
    tops = [is_labelled[peaks.score >= best] for peaks, is_labelled in judged]
    overall = np.concatenate(tops).mean()
    sureness = membership(calibration.peaks, calibration.n_picks, calibration.recall)
    least = _score_of_mistakes(images, calibration, diameter_px)
    enriched = []
    for image, (peaks, is_labelled), top, sure in zip(images, judged, tops, sureness, strict=True):
        coverage = (top.sum() + _PRIOR_PICKS * overall) / (len(top) + _PRIOR_PICKS)
        weight = sure * ~is_labelled * (1 - (coverage / _COMPLETE_COVERAGE) ** 2)
        weight *= peaks.score > least
        new = peaks[weight > 0]
        enriched.append(
            replace(
                image,
                label_xy=np.r_[image.label_xy, new.xy],
                label_angle_deg=np.r_[image.label_angle_deg, new.angle_deg],
                label_weight=np.r_[image.label_weight, weight[weight > 0]],
            )
        )
    return enriched


def _score_of_mistakes(
    images: list[TrainingImage], calibration: Calibration, diameter_px: float
) -> float:
    """Return the held-out score that marked mistakes reach. Their unmarked kin score no higher."""
    scores = np.concatenate(
        [
            peaks.score[
                match(peaks.xy, peaks.score, i.mistake_xy, i.shape_yx, diameter_px).label_index >= 0
            ]
            for i, peaks in zip(images, calibration.peaks, strict=True)
        ]
    )
    return float(np.quantile(scores, _MISTAKE_QUANTILE)) if len(scores) else -np.inf
