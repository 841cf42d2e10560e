"""Which micrograph each output name belongs to.

The rows of the summary are also the register of names, and change only under its lock. A run
claims its names before it writes, and settles its rows afterwards. A row is never removed, so its
name is never given to another micrograph.
"""

import functools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count

from gpupick.facility.records import Records, content_digest, modified_s
from gpupick.facility.summary import Row, read_rows, write_rows, write_summary
from gpupick.formats import Micrograph
from gpupick.formats.finding import PREFERENCE, WEIGHTED_SUFFIXES
from gpupick.formats.folders import absolute
from gpupick.formats.images import image_extension
from gpupick.formats.micrograph import inside_folder, without_extension
from gpupick.formats.output import OutputFolder

WEIGHTING = re.compile(f"({'|'.join(WEIGHTED_SUFFIXES)}|_noDW)$")

_log = logging.getLogger(__name__)


class Register:
    """`given` holds the locations of the files that were asked for together.

    None of those replaces another, so that `--include` can keep two copies of an exposure.
    """

    def __init__(self, folder: OutputFolder, given: Collection[str]) -> None:
        self._folder, self._records, self._given = folder, Records(folder), given

    def claim(self, micrographs: Sequence[Micrograph]) -> list[Micrograph]:
        """Return the micrographs under names that are theirs from now on."""
        with self._folder.locked("summary"):
            rows = {row.name: row for row in read_rows(self._folder)}
            before = rows.copy()
            named = [self._claim(micrograph, rows) for micrograph in micrographs]
            if rows != before:
                write_rows(self._folder, rows.values())
        return named

    def _claim(self, micrograph: Micrograph, rows: dict[str, Row]) -> Micrograph:
        location, names, other = absolute(micrograph.path), _names_for(micrograph), None
        while True:
            new = Row(next(names), micrograph.listed_name, location)
            holder = rows.get(new.name) or self._unregistered(new.name)
            if row := self._taken_over(holder, new) if holder else new:
                break
            other = other or holder
        if other and not holder:
            _log.warning(
                "%s: the picks named %s belong to another micrograph, %s. Those are kept, and "
                "this one's are saved as %s",
                *(micrograph.listed_name, other.name, other.location),
                f"{self._folder.path}/{row.name}*",
            )
        rows[row.name] = row
        return replace(micrograph, name=row.name) if other else micrograph

    def _unregistered(self, name: str) -> Row | None:
        """A record without a row also holds its name. Folders of format 1 have such records."""
        if (record := self._records.read(name)) is None:
            return None
        return Row(name, "", record.location, record.stamp[1] / 1e9, content=record.scan.content)

    def _taken_over(self, holder: Row, new: Row) -> Row | None:
        """Return the holder's row as the newcomer's, or None if they are two micrographs."""
        if holder.location == new.location:
            is_current = holder.content and holder.modified_s == modified_s(new.location)
            if is_current or not holder.suffix:
                return holder
            return holder._replace(content=content_digest(new.location) or holder.content)
        if holder.location in self._given:
            return None
        if _is_same_file(holder, new.location, new.listed_name):
            return holder._replace(listed_name=new.listed_name, location=new.location)
        is_copy = _exposure(holder.location) == _exposure(new.location)
        return new if is_copy and not outranks(holder.location, new.location) else None

    def settle(self, results: Collection[Row]) -> list[Row]:
        """Enter a run's results, withdraw what they replace, and write the list and the table.

        Return the results that are left out, as another entry stands for their micrograph.
        """
        with self._folder.locked("summary"):
            rows = {row.name: row for row in read_rows(self._folder)}
            kept = [row for row in results if self._still_holds(row, rows.get(row.name, row))]
            for row in kept:  # a file that failed is still known by what it held
                rows[row.name] = row._replace(
                    content=row.content or rows.get(row.name, row).content
                )
            withdrawn = {row.name: row for row in self._replaced(rows.values(), kept)}
            for name, row in withdrawn.items():
                rows[name] = Row(
                    name, row.listed_name, row.location, row.modified_s, content=row.content
                )
                if record := self._records.read(name):  # it stays, so a return needs no scan
                    record.delete_own_files(f"{self._folder.path}/{name}")
            write_summary(self._folder, self._with_absences(rows.values()))
        standing = {row.name for row in kept} - withdrawn.keys()
        return [row for row in results if row.name not in standing]

    def _still_holds(self, result: Row, holder: Row) -> bool:
        """Another run may have taken over or withdrawn the name since it was claimed."""
        file = f"{self._folder.path}/{result.name}{result.suffix}"
        return holder.location == result.location and (not result.suffix or os.path.exists(file))

    def _replaced(self, rows: Collection[Row], results: Sequence[Row]) -> Iterator[Row]:
        """Yield the loser of each two rows that stand for one exposure."""
        for new, old, place in self._rivals(rows, results):
            is_other_copy = place != new.location
            if old.name == new.name or (is_other_copy and place in self._given):
                continue
            if not new.suffix:  # a failure costs no picks
                if old.error and not is_other_copy:
                    yield old
            elif not outranks(place, new.location):
                yield old
            elif old.suffix:
                yield new

    def _rivals(
        self, rows: Collection[Row], results: Sequence[Row]
    ) -> Iterator[tuple[Row, Row, str]]:
        """Yield each result with every row of its exposure, and where that row's file is now."""
        by_exposure, by_content = defaultdict(list), defaultdict(list)
        for row in rows:
            by_exposure[_exposure(row.location)].append(row)
            if row.content and row.location not in self._given:
                by_content[row.content].append(row)
        any_moved = not all(os.path.lexists(row.location) for row in chain(*by_content.values()))
        copies_in = functools.cache(_copies_in)
        for new in results:
            exposure, contents = _exposure(new.location), {new.location: new.content}
            yield from ((new, old, old.location) for old in by_exposure[exposure])
            if any_moved:
                copies = copies_in(os.path.dirname(exposure))[exposure]
                contents |= {copy: content_digest(copy) for copy in copies if copy != new.location}
            for place, content in contents.items():
                for old in by_content.get(content, ()):
                    if _is_same_file(old, place, new.listed_name):
                        yield new, old, place

    def _with_absences(self, rows: Collection[Row]) -> Iterator[Row]:
        """A deleted file leaves the list. One whose whole folder is archived or unmounted stays."""
        gone = {
            row.name
            for row in rows
            if row.location not in self._given and not os.path.lexists(row.location)
        }
        listed = {row.listed_name for row in rows if row.suffix and row.name not in gone}
        for row in rows:
            is_absent = row.name in gone
            if is_absent and row.suffix and row.content and row.listed_name not in listed:
                is_absent = os.path.isdir(os.path.dirname(row.location))
                listed.add(row.listed_name)
            yield row if row.is_absent == is_absent else row._replace(is_absent=is_absent)


def outranks(location: str, other: str) -> bool:
    """Return whether the first file exists and is a better copy of the second's exposure."""
    is_better = _exposure(location) == _exposure(other) and _rank(location) < _rank(other)
    return is_better and os.path.exists(location)


def _exposure(location: str) -> str:
    return WEIGHTING.sub("", without_extension(location))


def _rank(location: str) -> tuple[bool, bool, int]:
    """Lower is better: a dose-weighted sum first, then the order of formats in a search."""
    stem, extension = without_extension(location), image_extension(location)
    format_rank = PREFERENCE.get(extension, len(PREFERENCE))
    return not stem.endswith(WEIGHTED_SUFFIXES), stem.endswith("_noDW"), format_rank


def _copies_in(folder: str) -> dict[str, list[str]]:
    """Return a folder's images by exposure."""
    copies = defaultdict(list)
    with suppress(OSError):
        for name in filter(image_extension, os.listdir(folder)):
            path = os.path.join(folder, name)
            copies[_exposure(path)].append(path)
    return copies


def _names_for(micrograph: Micrograph) -> Iterator[str]:
    yield micrograph.name
    yield (whole_path := inside_folder(absolute(micrograph.path)))
    yield from (f"{whole_path}_{number}" for number in count(2))


def _is_same_file(old: Row, place: str, listed_name: str) -> bool:
    """Return whether the row's file was moved to this place, or has two paths."""
    with suppress(OSError):
        if os.path.samefile(old.location, place):
            return True
    is_listed_alike = old.listed_name == listed_name  # as in a project that was moved or copied
    left_behind = content_digest(old.location)
    if content := old.content or left_behind:
        return content == content_digest(place) and (is_listed_alike or left_behind != content)
    return is_listed_alike or old.modified_s == (modified_s(place) or 0)  # format 1 has no digests
