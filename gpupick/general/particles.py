"""The particle network: where particles are in a prepared image, how large, and if there are any.

It runs at one scale, and detects particles from half to twice `DIAMETER_PX` at that scale.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.network import ACTIVATION_ONE
from gpupick.backends.protocol import Backend, BackendArray
from gpupick.engine.suppression import suppress
from gpupick.formats import Picks
from gpupick.general import weights
from gpupick.general.junk import Junk

DIAMETER_PX = 20.0
CELL_PX = 4
# A cell's outputs: the log odds of a centre in each quarter, log(size / DIAMETER_PX), and junk.
CENTRES, SIZE, JUNK = slice(0, 4), 4, slice(5, 5 + len(Junk))
N_OUTPUTS = JUNK.stop
_TRANSPOSED_OUTPUTS = [0, 2, 1, *range(3, N_OUTPUTS)]  # two quarters lie off the diagonal

_QUARTER_PX = CELL_PX // 2
_BLUR_QUARTERS = 1.0  # a clear particle's peak is flat on top
_APART_DIAMETERS = 0.45


@dataclass(frozen=True, eq=False)
class Prediction:
    """`presence` is the probability that the image holds particles of about `DIAMETER_PX`.

    `cells` is (rows, columns, outputs). Methods take and give (n, 2) x, y in the image's pixels.
    """

    presence: float
    cells: NDArray[np.float32]

    def centre_probability(self) -> NDArray[np.float32]:
        """Return, for each quarter of a cell, the chance that a particle's centre lies near."""
        rows, columns, _ = self.cells.shape
        quarters = self.cells[..., CENTRES].reshape(rows, columns, 2, 2).transpose(0, 2, 1, 3)
        return _logistic(quarters.reshape(2 * rows, 2 * columns))

    def peaks(self, least_probability: float) -> Picks:
        """Return the particles, with probabilities for scores."""
        from scipy import ndimage

        probability = self.centre_probability()
        smooth = np.pad(ndimage.gaussian_filter(probability, _BLUR_QUARTERS), 1, mode="edge")
        y, x = np.nonzero(probability > least_probability)
        around = np.array([smooth[y + dy, x + dx] for dy, dx in np.ndindex(3, 3)])
        is_peak = around[4] == around.max(axis=0)
        y, x, around = y[is_peak], x[is_peak], around[:, is_peak]
        before, after = around[[3, 1]], around[[5, 7]]  # a parabola through these gives the centre
        offset_xy = (after - before) / np.maximum(2 * (2 * around[4] - before - after), 1e-9)
        xy = (np.c_[x, y] + offset_xy.T + 0.5) * _QUARTER_PX - 0.5
        found = Picks(xy, probability[y, x].astype(np.float64), np.full(len(xy), np.nan))
        return suppress(found, _APART_DIAMETERS * DIAMETER_PX)

    def probability_at(self, xy: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the chance of a centre in each point's cell."""
        return _logistic(self._at(xy)[:, CENTRES].max(axis=1))

    def diameter_px_at(self, xy: NDArray[np.float64]) -> NDArray[np.floating]:
        """Return the longest extent that a particle at each point would have."""
        return DIAMETER_PX * np.exp(self._at(xy)[:, SIZE])

    def share_of(self, kind: Junk) -> float:
        """Return the expected share of the area that holds this kind of junk."""
        return float(_logistic(self.cells[..., JUNK][..., kind]).mean())

    def junk_xy(self) -> NDArray[np.float64]:
        """Return the centres of cells that are probably junk, not counting crystalline ice."""
        log_odds = np.delete(self.cells[..., JUNK], Junk.CRYSTALLINE, axis=2).max(axis=2)
        return (np.argwhere(log_odds.T > 0) + 0.5) * CELL_PX - 0.5

    def _at(self, xy: NDArray[np.float64]) -> NDArray[np.float32]:
        last_xy = np.array(self.cells.shape[1::-1]) - 1
        x, y = np.clip((xy + 0.5) // CELL_PX, 0, last_xy).astype(np.int64).T
        return self.cells[y, x]


def predict(backend: Backend, grey: BackendArray, also_transposed: bool = False) -> Prediction:
    """Run the network on an (h, w) image. Averaging with its transpose reduces errors."""
    network, inputs = weights.load("particles"), grey[None, :, :, None]
    queued = backend.infer(network, inputs)
    queued += backend.infer(network, inputs.swapaxes(1, 2)) if also_transposed else []
    cells, presence, *transposed = (one[0, ..., :N_OUTPUTS] for one in backend.download(*queued))
    if transposed:
        cells = cells + transposed[0].swapaxes(0, 1)[..., _TRANSPOSED_OUTPUTS]
        presence = presence + transposed[1]
    unit = np.float32((1 + also_transposed) * ACTIVATION_ONE)
    return Prediction(float(_logistic(presence[0, 0, 0] / unit)), cells / unit)


def _logistic(log_odds: NDArray[np.float32]) -> NDArray[np.float32]:
    return 1 / (1 + np.exp(-log_odds))
