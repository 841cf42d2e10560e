"""A folder's copies of the lists that it was picked from, which hold each micrograph's CTF."""

from collections.abc import Iterable

from gpupick.formats.folders import absolute
from gpupick.formats.output import digest, read_if_there, write_bytes
from gpupick.formats.store import Store
from gpupick.particles.acquisition import (
    Acquisition,
    lists_among,
    micrographs_star,
    read_acquisitions,
)

_FOLDER = "inputs"


def keep_lists(store: Store, inputs: Iterable[str]) -> None:
    for path in lists_among(inputs):
        is_star = path.suffix.lower() == ".star"
        data = read_if_there(path) if is_star else micrographs_star(read_acquisitions([path]))
        name = digest(absolute(path).encode(errors="surrogateescape"))
        if data and data != read_if_there(copy := store.state / _FOLDER / f"{name}.star"):
            write_bytes(copy, data)


def acquisitions_of(store: Store) -> dict[str, Acquisition]:
    """Return them by listed name. Of two lists that hold a micrograph, the later counts."""
    copies = (store.state / _FOLDER).glob("*.star")
    return read_acquisitions(sorted(copies, key=lambda copy: copy.stat().st_mtime_ns))
