"""The specification of every backend, in plain NumPy: short and slow."""

import numpy as np

from gpupick.backends.host import HostBackend
from gpupick.backends.reference import inference, learning, pooling, preparing, scanning, shrinking


class ReferenceBackend(HostBackend):
    """See `protocol.Backend` for what each method takes and returns."""

    name = "reference"

    def describe(self) -> str:
        return f"NumPy {np.__version__}"

    shrink = staticmethod(shrinking.shrink)
    prepare = staticmethod(preparing.prepare)
    infer = staticmethod(inference.infer)
    tables = staticmethod(scanning.tables)
    scan = staticmethod(scanning.scan)
    peaks = staticmethod(scanning.peaks)
    candidates = staticmethod(scanning.candidates)
    pooled = staticmethod(pooling.pooled)
    match_excess = staticmethod(scanning.match_excess)
    windows = staticmethod(scanning.windows)
    feature_bins = staticmethod(learning.feature_bins)
    boost = staticmethod(learning.boost)
    best_interval = staticmethod(learning.best_interval)
