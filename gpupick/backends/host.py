"""What the backends that compute on the host have in common."""

from typing import Any

from numpy.typing import NDArray

from gpupick.backends.shrinking import on_host
from gpupick.backends.workers import Workers


class HostBackend:
    batch_size = 1

    def __init__(self, threads: int | None = None) -> None:
        self.workers = Workers(threads)

    def upload(self, array: Any) -> NDArray[Any]:
        return on_host(array)

    def download(self, *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        return list(arrays)
