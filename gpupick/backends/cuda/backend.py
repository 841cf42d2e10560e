"""The backend that launches the kernels."""

from gpupick.backends.cuda.learning import Learning
from gpupick.backends.cuda.preparing import Preparing
from gpupick.backends.cuda.scanning import Scanning


class CudaBackend(Preparing, Scanning, Learning):
    """See `protocol.Backend` for what each method takes and returns."""

    name = "cuda"
    batch_size = 8
