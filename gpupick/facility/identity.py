"""Which micrograph each output name belongs to.

The rows of the summary are also the register of names, and change only under its lock. A run
claims its names before it writes, and settles its rows afterwards. A row is never removed, so its
name is never given to another micrograph.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from gpupick.facility.records import Records, content_digest, stamp_of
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
        location, names = absolute(micrograph.path), _names_for(micrograph)
        while True:
            new = Row(next(names), micrograph.listed_name, location)
            holder = rows.get(new.name) or self._unregistered(new.name)
            if row := self._taken_over(holder, new) if holder else new:
                break
        if row.name != micrograph.name and holder is None:
            other = rows.get(micrograph.name) or self._unregistered(micrograph.name) or row
            _log.warning(
                "%s: %s has its name, so it goes by %s", location, other.location, row.name
            )
        rows[row.name] = row
        return micrograph if row.name == micrograph.name else replace(micrograph, name=row.name)

    def _unregistered(self, name: str) -> Row | None:
        """A record without a row also holds its name. Folders of format 1 have such records."""
        if (record := self._records.read(name)) is None:
            return None
        return Row(name, "", record.location, record.stamp[1] / 1e9, content=record.scan.content)

    def _taken_over(self, holder: Row, new: Row) -> Row | None:
        """Return the holder's row as the newcomer's, or None if they are two micrographs."""
        if holder.location == new.location:
            stamp = stamp_of(new.location)
            if (
                holder.suffix
                and stamp
                and (stamp[1] / 1e9 != holder.modified_s or not holder.content)
            ):
                return holder._replace(content=content_digest(new.location))
            return holder
        if holder.location in self._given:
            return None
        if _is_same_file(holder, new._replace(content=content_digest(new.location))):
            return holder._replace(listed_name=new.listed_name, location=new.location)
        copy = _copy_beside(holder, new)
        return new if copy and not outranks(copy, new.location) else None

    def settle(self, results: Collection[Row]) -> list[Row]:
        """Enter a run's results, withdraw what they replace, and write the list and the table.

        Return the results that are left out, as another entry stands for their micrograph.
        """
        with self._folder.locked("summary"):
            rows = {row.name: row for row in read_rows(self._folder)}
            kept = [row for row in results if self._still_holds(row, rows.get(row.name, row))]
            for row in kept:
                rows[row.name] = row._replace(
                    content=row.content or rows.get(row.name, row).content
                )
            withdrawn = {row.name: row for row in self._replaced(rows.values(), kept)}
            for name, row in withdrawn.items():
                rows[name] = Row(*row[:4], content=row.content)
                if record := self._records.read(name):  # it stays, so a return needs no scan
                    record.delete_own_files(f"{self._folder.path}/{name}")
            write_summary(self._folder, self._with_absences(rows.values()))
        standing = {row.name for row in kept} - withdrawn.keys()
        return [row for row in results if row.name not in standing]

    def _still_holds(self, result: Row, holder: Row) -> bool:
        """Another run may have taken over or withdrawn the name since it was claimed."""
        file = f"{self._folder.path}/{result.name}{result.suffix}"
        return holder.location == result.location and (not result.suffix or os.path.exists(file))

    def _replaced(self, rows: Iterable[Row], results: Sequence[Row]) -> Iterator[Row]:
        """Yield the loser of each two rows that stand for one micrograph."""
        alike = defaultdict(list)
        for row in rows:
            for key in [row.location] if row.location in self._given else _keys(row):
                alike[key].append(row)
        for new in results:
            for old in {row for key in _keys(new) for row in alike.get(key, ())}:
                if old.name == new.name:
                    continue
                if not new.suffix:  # a failure costs no picks
                    if old.error and old.location == new.location:
                        yield old
                elif old.location == new.location or _is_same_file(old, new):
                    yield old
                elif copy := _copy_beside(old, new):
                    if not outranks(copy, new.location):
                        yield old
                    elif old.suffix:
                        yield new

    def _with_absences(self, rows: Collection[Row]) -> list[Row]:
        """A deleted file leaves the list. One whose whole folder is archived or unmounted stays."""
        present = {
            row.name for row in rows if row.location in self._given or os.path.lexists(row.location)
        }
        listed = {row.listed_name for row in rows if row.name in present and row.suffix}
        for row in rows:
            is_archived = row.name not in present and not os.path.isdir(
                os.path.dirname(row.location)
            )
            if is_archived and row.suffix and row.listed_name not in listed:
                present.add(row.name)
                listed.add(row.listed_name)
        return [
            row
            if row.is_absent != (row.name in present)
            else row._replace(is_absent=not row.is_absent)
            for row in rows
        ]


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


def _keys(row: Row) -> list[str]:
    """Two rows can stand for one micrograph only if they share one of these."""
    return [row.location, row.content or row.location, os.path.basename(_exposure(row.location))]


def _names_for(micrograph: Micrograph) -> Iterator[str]:
    yield micrograph.name
    yield (whole_path := inside_folder(absolute(micrograph.path)))
    yield from (f"{whole_path}_{number}" for number in count(2))


def _is_same_file(old: Row, new: Row) -> bool:
    """Return whether the old row's file was moved to the new one's place, or has two paths."""
    with suppress(OSError):
        if os.path.samefile(old.location, new.location):
            return True
    there_now = content_digest(old.location)
    if content := old.content or there_now:
        # Under one listed name, two equal files are those of a project that was copied.
        return content == new.content and (
            there_now != content or old.listed_name == new.listed_name
        )
    stamp = stamp_of(new.location)  # format 1 kept no digest
    return old.listed_name == new.listed_name or bool(stamp and stamp[1] / 1e9 == old.modified_s)


def _copy_beside(old: Row, new: Row) -> str | None:
    """Return the place of the old row's file, if it is another copy of the new row's exposure."""
    beside = os.path.join(os.path.dirname(new.location), os.path.basename(old.location))
    if beside == new.location or _exposure(beside) != _exposure(new.location):
        return None
    if beside == old.location:
        return beside
    moved = new._replace(location=beside, content=content_digest(beside))
    return beside if moved.content and _is_same_file(old, moved) else None
