"""Which micrograph each output name belongs to.

A run claims its names before it writes, and enters its results afterwards. An entry is never
removed, so its name is never given to a micrograph from elsewhere.
"""

import functools
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from gpupick.formats.folders import absolute
from gpupick.formats.images import image_extension
from gpupick.formats.micrograph import (
    Micrograph,
    exposure_of,
    inside_folder,
    project_root,
    rank_of_copy,
)
from gpupick.formats.store.entries import Entry, content_digest, stamp_of
from gpupick.formats.store.journal import Journal
from gpupick.formats.store.lists import LIST

_log = logging.getLogger(__name__)


class Register:
    """`given` holds the locations of the files that were asked for together.

    None of those replaces another, so that `--include` can keep two copies of an exposure.
    """

    def __init__(self, journal: Journal, given: Collection[str], folder: Path) -> None:
        self._journal, self._given, self._folder = journal, given, folder
        self._copies_in = functools.cache(_copies_in)
        self._has_missing_files = False

    def claim(self, micrograph: Micrograph) -> Entry:
        """Return the entry whose name is the micrograph's from now on."""
        location, other = absolute(micrograph.path), None
        for name in _names_for(micrograph):
            if not (holder := self._journal.get(name)):
                break
            if holder.location == location:
                return holder
            if holder.location not in self._given:
                if self._is_same_file(holder, location, micrograph.listed_name):
                    self._journal.put(holder._replace(location=location))
                    return holder
                is_copy = exposure_of(holder.location) == exposure_of(location)
                if is_copy and not outranks(holder.location, location):
                    return holder
            other = other or holder
        if other:
            _log.warning(
                "%s: the picks named %s belong to another micrograph, %s. Those are kept, and "
                "this one's are saved as %s/%s*",
                *(micrograph.listed_name, other.name, other.location, self._folder, name),
            )
        under_other_names = (one.own_settings for one in self._journal.of_exposure(location))
        own_settings = next(filter(None, under_other_names), {})
        entry = Entry(name, micrograph.listed_name, location, own_settings=own_settings)
        self._journal.put(entry)
        return entry

    def losers(self, new: Entry) -> Iterator[Entry]:
        """Yield the entries that a result replaces, and itself if a better copy is listed."""
        for old, place in self._rivals(new):
            is_other_copy = place != new.location
            if old.name == new.name or (is_other_copy and place in self._given):
                continue
            if new.error:  # a failure costs no picks
                if old.error and not (old.suffix or is_other_copy):
                    yield old
            elif outranks(place, new.location):
                if old.suffix:
                    yield new
            elif old.suffix or old.error:
                yield old

    def _rivals(self, new: Entry) -> Iterator[tuple[Entry, str]]:
        """Yield every entry of the result's exposure, with where that entry's file is now."""
        yield from ((old, old.location) for old in self._journal.of_exposure(new.location))
        exposure, contents = exposure_of(new.location), {new.location: new.content}
        if self._has_missing_files:  # one may have been moved here, beside its better copy
            copies = self._copies_in(os.path.dirname(exposure))[exposure]
            contents |= {copy: content_digest(copy) for copy in copies if copy != new.location}
        for place, content in contents.items():
            for old in self._journal.with_content(content):
                if old.location not in self._given and self._is_same_file(
                    old, place, new.listed_name
                ):
                    yield old, place

    def _is_same_file(self, old: Entry, place: str, listed_name: str) -> bool:
        """Return whether the entry's file was moved to this place, or has two paths."""
        with suppress(OSError):  # hard links count as copies, as they do within one call
            if os.path.samefile(old.location, place) and (
                os.stat(place).st_nlink == 1
                or os.path.realpath(old.location) == os.path.realpath(place)
            ):
                return True
        in_project = project_root(self._folder / LIST, [old.listed_name]) / old.listed_name
        # So it is in a project that was moved or copied.
        is_listed_alike = old.listed_name == listed_name or absolute(in_project) == place
        left_behind = content_digest(old.location)
        if content := old.content or left_behind:
            return (is_listed_alike or left_behind != content) and content == content_digest(place)
        # Format 1 has no digests.
        return is_listed_alike or abs(old.stamp[1] - (stamp_of(place) or (0, -1000))[1]) < 1000

    def note_deletions(self, results: Collection[Entry]) -> None:
        """A deleted file leaves the list. One whose whole folder is archived or unmounted stays."""
        entries = self._journal.all().values()
        others = [entry for entry in entries if entry.location not in self._given]
        gone = {entry.name for entry in others if not os.path.lexists(entry.location)}
        self._has_missing_files = bool(gone)
        listed = {e.listed_name for e in (*entries, *results) if e.suffix and e.name not in gone}
        for entry in others:
            is_gone = entry.name in gone
            was_deleted = is_gone and (entry.is_deleted or is_deleted(entry))
            is_archived = is_gone and entry.listed_name not in listed and not was_deleted
            listed |= {entry.listed_name} if entry.suffix else set()
            error = "" if is_gone else entry.error
            if (now := (is_gone and not is_archived, error)) != (entry.is_deleted, entry.error):
                self._journal.put(entry._replace(is_deleted=now[0], error=error))


def is_deleted(entry: Entry) -> bool:
    return not os.path.lexists(entry.location) and os.path.isdir(os.path.dirname(entry.location))


def is_replaced(old: Entry, location: str, content: str) -> bool:
    """Return whether a file has taken the very place of the one that an entry's picks are of."""
    is_known = old.suffix and old.content and content
    return bool(is_known) and old.location == location and old.content != content


def outranks(location: str, other: str) -> bool:
    """Return whether the first file exists and is a better copy of the second's exposure."""
    is_better = location != other and rank_of_copy(location) < rank_of_copy(other)
    return is_better and exposure_of(location) == exposure_of(other) and os.path.exists(location)


def _copies_in(folder: str) -> dict[str, list[str]]:
    """Return a folder's images by exposure."""
    copies = defaultdict(list)
    with suppress(OSError):
        for name in filter(image_extension, os.listdir(folder)):
            path = os.path.join(folder, name)
            copies[exposure_of(path)].append(path)
    return copies


def _names_for(micrograph: Micrograph) -> Iterator[str]:
    yield micrograph.name
    yield (whole_path := inside_folder(absolute(micrograph.path)))
    yield from (f"{whole_path}_{number}" for number in count(2))
