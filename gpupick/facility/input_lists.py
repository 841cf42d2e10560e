"""Keeps each micrograph's optics and CTF values, from the lists that a folder was picked from."""

from collections.abc import Iterable

from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry
from gpupick.particles.acquisition import Acquisition, read_acquisitions

_NOTE = "acquisitions"  # keyed by image digest, so that they survive a rename


def keep_acquisitions(store: Store, inputs: Iterable[str], entries: Iterable[Entry]) -> None:
    if listed := read_acquisitions(inputs):
        new = {e.content: vars(listed[e.listed_name]) for e in entries if e.listed_name in listed}
        with store.locked(_NOTE):
            if (before := store.read_json(_NOTE, {})) != before | new:
                store.write_json(_NOTE, before | new)


def acquisitions_of(store: Store, entries: Iterable[Entry]) -> dict[str, Acquisition]:
    """Return each entry's acquisition by listed name; empty if it was in no list."""
    known = store.read_json(_NOTE, {})
    return {e.listed_name: Acquisition(**known.get(e.content or None, {})) for e in entries}
