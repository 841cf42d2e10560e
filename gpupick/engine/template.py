"""A matched filter made of centred boxes: the score that a soft cascade starts from.

For a faint signal the best detector is nearly linear, which trees can only approximate in steps.
The filter's local maxima also select the windows that are worth running the trees on.
"""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.protocol import SCORE_LIMIT, SCORE_ONE, Template
from gpupick.compiling import compiled
from gpupick.engine.cascade import template_weights

_SHAPES = 12  # box shapes; a round filter also has the transpose of each
_RING_SPACING_PX = 1.3
_RIDGE = 0.03  # of the mean variance
_RIDGE_LABELS = 8.0  # extra ridge penalty, divided by the positives' total weight
_CLIP_SD = 4.0
_CEILING_QUANTILE = 0.95  # of the positives. Caps contaminants, which match better than particles
_LOG_ODDS_PER_SD = 0.9  # less than two Gaussians would give, so that trees can overrule it
_FITTED_WINDOWS = 1500
_CHUNK_WINDOWS = 256  # as floats, they then stay in the cache
_PRIOR_ROUNDS = 8


def fit_template(
    windows: NDArray[np.uint8],
    target: NDArray[np.float64],
    weight: NDArray[np.float64],
    is_round: bool,
    basis: NDArray[np.float64] | None = None,
) -> Template:
    """Fit the linear discriminant of (n, channels, side, side) windows' first channel.

    The side is odd. The filter is symmetric in x and in y and, if round, under rotation. It scores
    neutral grey 0 and has no ceiling. `basis` is (reach * reach, n) integer patterns of a quadrant,
    and replaces the default rings. Matrix products here are of integers, so exact in any order.
    """
    quadrant = _folded(np.ascontiguousarray(windows))
    n, reach = quadrant.shape[:2]
    if basis is None:
        basis = _smooth_basis(reach, (0,) if is_round else (0, 2, 4, 6))
    chunks = np.array_split(quadrant.reshape(n, -1), n // _CHUNK_WINDOWS + 1)
    smooth = np.concatenate([chunk.astype(np.float64) @ basis for chunk in chunks])
    direction = _discriminant(smooth, weight * target, weight * (1 - target))
    some = slice(None, None, max(1, n // _FITTED_WINDOWS))
    # Entry [h, w] is the box of 2h + 1 by 2w + 1.
    sums = quadrant[some].astype(np.float64).cumsum(axis=1).cumsum(axis=2)
    box_weight = _sparse_box_weights(sums, np.einsum("na,a->n", smooth[some], direction), is_round)
    rows, columns = np.nonzero(box_weight)
    box_weight = box_weight[rows, columns]

    overflowing = SCORE_LIMIT / 8 / NEUTRAL_GREY / _total_weight(box_weight, rows, columns)
    fixed = np.rint(box_weight * min(_LOG_ODDS_PER_SD * SCORE_ONE, overflowing))
    corner, size = reach - 1 - np.array([columns, rows]), 2 * np.array([columns, rows]) + 1
    boxes = np.stack([0 * rows, *corner, *size, fixed], axis=1).astype(np.int32)
    return Template(boxes, -NEUTRAL_GREY * int(fixed @ size.prod(axis=0)), SCORE_LIMIT // 4)


def with_prior(
    template: Template,
    score: NDArray[np.float64],
    positive: NDArray[np.float64],
    negative: NDArray[np.float64],
) -> tuple[Template, NDArray[np.float64]]:
    """Cap and shift a template so that it gives log odds. Return it and the updated scores.

    `positive` and `negative` are each window's weight in the two classes.
    """
    found = np.flatnonzero(positive)
    ceiling = np.quantile(
        score[found], _CEILING_QUANTILE, weights=positive[found], method="inverted_cdf"
    )
    score = np.minimum(score, ceiling)
    weight, offset, odds = positive + negative, -ceiling, np.exp(score - ceiling)
    for _ in range(_PRIOR_ROUNDS):  # until the log odds predict the positives' total weight
        probability = odds / (odds + np.exp(-ceiling - offset))
        offset += np.log(positive.sum() / (weight * probability).sum())
    bias, top = template.bias + round(offset * SCORE_ONE), round((ceiling + offset) * SCORE_ONE)
    return Template(template.boxes, bias, top), score + offset


def template_scores(template: Template, windows: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the template's log odds for (n, channels, side, side) windows, as a scan would."""
    weights = template_weights(template, *windows.shape[1:3]).astype(np.int32)
    flat = np.ascontiguousarray(windows).reshape(len(windows), weights.size)
    response = _responses(flat, weights.ravel())
    return np.minimum(response + template.bias, template.ceiling) / SCORE_ONE


def logistic(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(np.minimum(-log_odds, 50)))


@compiled
def _responses(windows: NDArray[np.uint8], weights: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return the product of (n, k) windows and (k,) weights."""
    responses = np.empty(len(windows), np.int32)
    for i in range(len(windows)):
        total = np.int32(0)
        for k in range(len(weights)):
            total = np.int32(total + windows[i, k] * weights[k])
        responses[i] = total
    return responses


@compiled
def _folded(windows: NDArray[np.uint8]) -> NDArray[np.int16]:
    """Add the four quadrants of each first channel, about neutral grey. [0, 0] is the centre."""
    side, centre = windows.shape[-1], windows.shape[-1] // 2
    quadrant = np.empty((len(windows), centre + 1, centre + 1), np.int16)
    row = np.empty(side, np.int16)
    for i in range(len(windows)):
        for y in range(centre + 1):
            below, above = np.uint64(centre + y), np.uint64(centre - y)
            for x in range(side):
                row[x] = windows[i, 0, below, x] + windows[i, 0, above, x] - 2 * NEUTRAL_GREY
            for x in range(centre + 1):
                both = row[np.uint64(centre + x)] + row[np.uint64(centre - x)]
                quadrant[i, y, x] = both >> ((x == 0) + (y == 0))  # an axis is its own mirror image
    return quadrant


def _smooth_basis(reach: int, orders: tuple[int, ...]) -> NDArray[np.float64]:
    """Return (reach * reach, n) rings times cosines, as integers of equal norm."""
    y, x = np.indices((reach, reach)).reshape(2, -1)
    repeats, basis = (1 + (x > 0)) * (1 + (y > 0)), []
    for order in orders:
        for radius in np.arange(order / 2, reach - 1, _RING_SPACING_PX * (1.3 if order else 1)):
            ring = np.maximum(1 - np.abs(np.hypot(x, y) - radius) / (1.3 * _RING_SPACING_PX), 0)
            wave = ring * np.cos(order * np.arctan2(y, x))
            basis.append(wave / np.sqrt((repeats * wave * wave).sum()))
    return np.rint(1024 * np.array(basis).T)


def _discriminant(
    values: NDArray[np.float64], positive: NDArray[np.float64], negative: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return Fisher's discriminant direction, scaled so that the negatives have unit variance."""
    share = negative / negative.sum()
    centred = values - np.einsum("n,na->a", share, values)
    limit = _CLIP_SD * np.sqrt(np.einsum("n,na->a", share, centred * centred))
    clipped = np.clip(centred, -limit, limit)
    covariance = np.einsum("na,nb->ab", clipped * share[:, None], clipped)
    ridge = (_RIDGE + _RIDGE_LABELS / positive.sum()) * np.diag(covariance).mean() + 1
    difference = np.einsum("n,na->a", positive / positive.sum(), centred)
    direction = np.linalg.solve(covariance + ridge * np.eye(len(covariance)), difference)
    return direction / max(np.sqrt(np.einsum("a,ab,b", direction, covariance, direction)), 1e-9)


def _sparse_box_weights(
    sums: NDArray[np.float64], response: NDArray[np.float64], is_round: bool
) -> NDArray[np.float64]:
    """Return sparse (reach, reach) box weights that fit the response, by forward selection."""
    n, reach = sums.shape[:2]
    columns = (sums + sums.swapaxes(1, 2) if is_round else sums).reshape(n, -1)
    gram, overlap = columns.T @ columns, columns.T @ np.rint(response * 1024) / 1024
    left_gram, left_overlap, chosen = gram.copy(), overlap.copy(), []
    for _ in range(_SHAPES):
        left = np.diag(left_gram)
        gain = np.where(left > 1e-6 * np.diag(gram), left_overlap**2 / np.maximum(left, 1), 0)
        if not gain.any():
            break
        chosen.append(best := int(gain.argmax()))
        step = left_gram[best] / left[best]
        left_overlap -= step * left_overlap[best]
        left_gram -= np.outer(step, left_gram[best])
    weights = np.zeros((reach, reach))
    weights.flat[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], overlap[chosen])
    return weights + weights.T if is_round else weights


def _total_weight(
    weight: NDArray[np.float64], rows: NDArray[np.int64], columns: NDArray[np.int64]
) -> float:
    """Return a bound on the sum over pixels of the filter's absolute value."""
    y, x = np.indices((rows.max(initial=0) + 1, columns.max(initial=0) + 1))[..., None]
    return 4 * float(np.abs((weight * (y <= rows) * (x <= columns)).sum(axis=2)).sum()) + 1e-9
