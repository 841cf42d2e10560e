"""How far a class can be trusted, judged by detail that its alignment never saw.

Noise that is aligned to a reference comes to look like it, in both halves of a class alike. Noise
at frequencies that alignment did not use is unaffected. So the members are compared in such a free
band, as for the free R factor in crystallography.
"""

import numpy as np
from numpy.typing import NDArray

from gpupick.particles.classes.tiles import PLACE_DIAMETERS, WAVE_PER_DIAMETER, spectra

_HANN = (np.cos(np.pi / 2 * np.minimum(abs(PLACE_DIAMETERS), 1)) ** 2).astype(np.float32)
# The window spreads each frequency, so this starts one Fourier pixel above the aligned band.
_FREE_BAND = (abs(WAVE_PER_DIAMETER) > 4) & (abs(WAVE_PER_DIAMETER) <= 6)
# Picking leaves a faint imprint of its template in noise. With more members it would add up.
_MOST_MEMBERS = 128
_LEAST_SD = 4.0


def trust_in(aligned: NDArray[np.float32]) -> float:
    """Return the share of the free band's power that is signal in the mean of these tiles.

    It is 0 unless they agree better than chance, by Chen and Qin's test of a mean.
    """
    some = np.linspace(0, len(aligned) - 1, min(len(aligned), _MOST_MEMBERS)).astype(int)
    terms = spectra(aligned[some] * _HANN, _FREE_BAND).view(np.float32)
    terms /= np.linalg.norm(terms, axis=1, keepdims=True) + 1e-9  # no member outweighs the rest
    products = terms @ terms.T
    np.fill_diagonal(products, 0)
    shared, chance_sd = products.sum(), np.sqrt(2 * (products**2).sum())
    return float(shared / (shared + len(terms))) if shared > _LEAST_SD * chance_sd else 0.0
