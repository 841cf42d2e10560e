"""The peer: a random forest on a filter bank, with ilastik's filters, scales and 100 trees."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import feature
from sklearn.ensemble import RandomForestClassifier

from gpupick.sections import Membranes, Synapses

SIGMAS_PX = (0.7, 1.0, 1.6, 3.5, 5.0, 10.0)
N_SAMPLES = 30_000
SYNAPSE_SHARE = 0.1  # of the samples; at their true share there would be too few
SYNAPSE_BLUR_PX, SYNAPSE_GAP_PX = 6, 37


def filter_bank(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return (pixels, 49): smoothing, edge and texture filters at each scale."""
    grey = image.astype(np.float32)
    planes = [ndimage.gaussian_filter(grey, 0.3)]
    for sigma in SIGMAS_PX:
        smooth = ndimage.gaussian_filter(grey, sigma)
        dy, dx = np.gradient(smooth)
        hessian = [*np.gradient(dy), np.gradient(dx, axis=1)]
        tensor = [ndimage.gaussian_filter(each, sigma / 2) for each in (dy * dy, dy * dx, dx * dx)]
        planes += [smooth, hessian[0] + hessian[2], np.hypot(dx, dy)]
        planes += [smooth - ndimage.gaussian_filter(grey, 0.66 * sigma)]
        planes += [*feature.hessian_matrix_eigvals(hessian)]
        planes += [*feature.structure_tensor_eigenvalues(tensor)]
    return np.stack(planes, axis=-1, dtype=np.float32).reshape(grey.size, -1)


class Forest:
    def __init__(self, kind: str, images: Sequence[NDArray], masks: Sequence[NDArray]) -> None:
        rng, rows, classes = np.random.default_rng(0), [], []
        share = SYNAPSE_SHARE if kind == "synapses" else float(np.mean(masks))
        for image, mask in zip(images, masks, strict=True):
            odds = np.where(
                mask.ravel(), share / np.mean(masks), (1 - share) / (1 - np.mean(masks))
            )
            drawn = rng.choice(mask.size, N_SAMPLES // len(images), p=odds / odds.sum())
            rows.append(filter_bank(image)[drawn])
            classes.append(mask.ravel()[drawn])
        self._kind = kind
        self._forest = RandomForestClassifier(
            100, min_samples_leaf=5, oob_score=True, random_state=0
        )
        truth = np.concatenate(classes)
        votes = self._forest.fit(np.concatenate(rows), truth).oob_decision_function_[:, 1]
        cuts = np.arange(0.2, 0.8, 0.01)
        f1 = [(truth & (votes >= cut)).sum() / (truth.sum() + (votes >= cut).sum()) for cut in cuts]
        self._threshold = float(cuts[np.argmax(f1)])

    def detect(self, image: NDArray[np.uint8]) -> Membranes | Synapses:
        votes = self._forest.predict_proba(filter_bank(image))[:, 1].reshape(image.shape)
        if self._kind == "membranes":
            return Membranes(np.rint(255 * votes).astype(np.uint8), self._threshold)
        smooth = ndimage.gaussian_filter(votes, SYNAPSE_BLUR_PX)
        yx = feature.peak_local_max(smooth, SYNAPSE_GAP_PX, 0.02, exclude_border=False)
        return Synapses(yx[:, ::-1].astype(np.float64), smooth[tuple(yx.T)], self._threshold)
