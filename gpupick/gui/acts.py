"""The user's undoable actions, called acts. Each method validates one and returns its edits.

An act identifies marks by their coordinates and its micrograph by a content digest. So a request
that arrives late still changes the right thing.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpupick.errors import UsageError
from gpupick.facility.curation import Curation
from gpupick.facility.mark_files import REJECTED, SPECIES, kinds_in
from gpupick.facility.settings import Settings
from gpupick.formats.store.entries import content_digest
from gpupick.gui.classes import ClassBook, Members
from gpupick.gui.history import Edit, Edits, Target
from gpupick.gui.marking import ByKind, Work
from gpupick.gui.painting import Stroke
from gpupick.gui.session import Session
from gpupick.gui.targets import KeptMicrographs, Note, Setting, WorkOn
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.scale import MIN_DIAMETER_PX, border_distance_px
from gpupick.length import Length

MAIN_SPECIES = "particles"  # the main species' name, when there are several


class Acts:
    def __init__(self, session: Session, classes: ClassBook) -> None:
        self._session, self._store, self._classes = session, session.store, classes
        self._species = Note(session.store, SPECIES)
        if names := self._species.read():  # drop species that have no marks
            self._species.write(
                {n: True for n in names if session.marking.all_of(f"{SPECIES}/{n}")}
            )

    # On one micrograph

    def require_image(self, number: int, content: str) -> None:
        if content_digest((micrograph := self._session.listing[number]).path) != content:
            raise UsageError(f"{micrograph.listed_name} has been replaced by another image")

    def mark(self, number: int, added: ByKind, removed: ByKind) -> Edits:
        source, known = self._session.opened(number), self.species()
        for kind, marks in added.items():
            if kind.startswith(SPECIES) and kind.partition("/")[2] not in known:
                raise UsageError(f"there is no {kind.replace('/', ' ')}")
            for mark in marks:
                if (len(mark) > 1) != self._session.traces_filaments:
                    raise UsageError("a particle is marked by one point, and a filament by several")
                if len(set(mark)) < min(len(mark), 2):
                    raise UsageError("a filament must have a length")
                if (border_distance_px(np.array(mark, np.float64), source.shape_yx) < 0).any():
                    raise UsageError(f"{source.title}: the mark at {mark} lies outside it")
        return self._on(number, lambda work: work.edited(added, removed))

    def paint(self, number: int, stroke: Stroke) -> Edits:
        shape_yx = self._session.opened(number).shape_yx
        return self._on(number, lambda work: work.painted(stroke, shape_yx))

    def erase(self, number: int, stroke: Stroke) -> Edits:
        shape_yx = self._session.opened(number).shape_yx
        return self._on(number, lambda work: work.erased(stroke, shape_yx))

    def clear(self, number: int, stroke: Stroke | None) -> Edits:
        self._session.opened(number)
        return self._on(number, lambda work: work.cleared(stroke))

    def _on(self, number: int, edit: Callable[[Work], Work]) -> Edits:
        return {WorkOn(self._session.marking, number): edit}

    # Settings. None stands for the default.

    def threshold(self, threshold: float | None) -> Edits:
        return self._set("threshold", threshold)

    def diameter(self, number: int, size: Length | None) -> Edits:
        """The size is validated against the micrograph in view."""
        if size:
            _require_fit(size, self._session.opened(number))
        return self._set("filament_width" if self._session.traces_filaments else "diameter", size)

    def pixel_size(self, number: int, size_angstrom: float | None) -> Edits:
        plan, _ = self._session.current()
        own = plan.learned and Length(plan.learned.model.diameter_angstrom)
        size = plan.settings.size if any(plan.settings.size) else own
        if size_angstrom and size and size.angstrom:
            _require_fit(size, open_micrograph(plan.listing[number], size_angstrom))
        return self._set("pixel_size", size_angstrom)

    def _set(self, name: str, value: Any) -> Edits:
        self._session.options(Settings.pending_in(self._store).changed({name: value}))  # checks it
        return {Setting(self._store, name): lambda _: value}

    # Species and classes

    def species(self) -> list[str]:
        """Return the other species in the order they were added, which sets their colours."""
        on_disk = (kind.partition("/")[2] for kind in kinds_in(self._store.path))
        order, marks = self._species.read(), self._session.marking.marks.values()
        marked = (name for name in on_disk if any(f"{SPECIES}/{name}" in own for own in marks))
        return list(dict.fromkeys([*order, *marked]))

    def add_species(self, name: str) -> Edits:
        if self._session.traces_filaments:
            raise UsageError("filaments cannot be told apart as species")
        if name.lower() in map(str.lower, (MAIN_SPECIES, *self.species())):
            raise UsageError(f"there is a species {name} already")
        return {self._species: lambda names: names | {name: True}}

    def choose_classes(self, choices: Mapping[str, str | None]) -> Edits:
        def chosen(before: dict[str, str]) -> dict[str, str]:
            return {key: choice for key, choice in {**before, **choices}.items() if choice}

        def on_micrograph(each: list[tuple[Members, str | None]], work: Work) -> Work:
            for members, choice in each:
                work = members.chosen(work, choice)
            return work

        after, latest = chosen(self._classes.choices.read()), self._classes.latest
        if latest and all(after.get(key) == REJECTED for key in latest):
            raise UsageError("with every class rejected, nothing is left to learn from; keep one")
        by_micrograph = defaultdict(list)
        for key, choice in choices.items():
            for members in self._classes.members(key, self._session.listing):
                by_micrograph[members.number].append((members, choice))
        edits: dict[Target, Edit] = {self._classes.choices: chosen}
        for number, each in by_micrograph.items():
            edits |= self._on(number, functools.partial(on_micrograph, each))
        return edits

    # Curation

    def curate(self, numbers: Sequence[int], is_accepted: bool | None) -> Edits:
        """Accept or reject micrographs. With None, their verdicts and the rules decide again."""
        (plan, entries), choices = self._session.current(), {}
        for number in numbers:
            micrograph, entry = plan.listing[number], entries.of(plan.listing, number)
            content = (
                entry.content if entry and entry.is_listed else content_digest(micrograph.path)
            )
            choices[(entry or micrograph).name] = bool(is_accepted), content

        def edit(before: Curation | None) -> Curation | None:
            if is_accepted is None:
                left = before and {n: c for n, c in before.choices.items() if n not in choices}
                return before and replace(before, choices=left or {})
            before = before or Curation([])
            return replace(before, choices={**before.choices, **choices})

        return {KeptMicrographs(self._store): edit}


def _require_fit(size: Length, source: Image) -> None:
    px, most_px = size.in_px(source.title, source.pixel_size_angstrom), min(source.shape_yx)
    given = f"{size.angstrom:g} Å" if size.angstrom else f"{size.px:g} px"
    if px < MIN_DIAMETER_PX:
        raise UsageError(f"{given} is under {MIN_DIAMETER_PX:g} pixels here")
    if px > most_px:
        raise UsageError(f"{given} is wider than this micrograph")
