"""Drops micrographs from a folder's lists, by their verdicts and the user's rules."""

import logging
import math
import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpupick.errors import UsageError
from gpupick.facility.input_lists import acquisitions_of
from gpupick.facility.settings import Settings
from gpupick.formats.coordinates.relion import PIXEL_SIZE
from gpupick.formats.folders import absolute
from gpupick.formats.micrograph import without_extension
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry
from gpupick.formats.store.lists import table_row
from gpupick.formats.verdict import Verdict
from gpupick.particles.acquisition import ASSUMED_OPTICS, Acquisition, micrographs_star

KEPT_LIST = "micrographs.star"
_COMPARISONS = {
    "<=": operator.le, ">=": operator.ge, "!=": operator.ne, "==": operator.eq,
    "<": operator.lt, ">": operator.gt, "=": operator.eq,
}  # fmt: skip
_RULE = re.compile(rf"\s*_?(\w+)\s*({'|'.join(_COMPARISONS)})\s*([^\s<>=].*?)\s*")

_log = logging.getLogger(__name__)


class Rule(NamedTuple):
    column: str
    comparison: str
    value: str

    @classmethod
    def parsed(cls, text: str) -> "Rule":
        if not (found := _RULE.fullmatch(text)):
            raise UsageError(
                f"{text!r} is no rule; give one like 'rlnCtfMaxResolution<6', in quotes"
            )
        return cls(*found.groups())

    def __str__(self) -> str:
        return "".join(self)

    def holds_for(self, row: Mapping[str, str]) -> bool:
        """`row` has lower-case column names. A missing value fails every rule."""
        text, compare = row.get(self.column.lower(), ""), _COMPARISONS[self.comparison]
        if math.isnan(_number(self.value)):
            return bool(text) and compare(text.lower(), self.value.lower())
        return not math.isnan(_number(text)) and compare(_number(text), _number(self.value))

    def check(self, rows: Sequence[Mapping[str, str]]) -> None:
        if not (texts := list(filter(None, (row.get(self.column.lower()) for row in rows)))):
            columns = ", ".join(dict.fromkeys(c for row in rows for c, text in row.items() if text))
            raise UsageError(f"no micrograph has a value for {self.column}; there are {columns}")
        if math.isnan(_number(self.value)) and not math.isnan(_number(texts[0])):
            raise UsageError(
                f"{self.column} holds numbers such as {texts[0]}, and {self.value!r} is none; "
                "give a number like that, in the same unit and with a decimal point"
            )


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


@dataclass(frozen=True)
class Curation:
    """`choices` maps an entry's name to (whether the user accepted it, its image's digest)."""

    rules: Sequence[str] = ()
    choices: Mapping[str, tuple[bool, str]] = field(default_factory=dict)

    @classmethod
    def kept_in(cls, store: Store) -> "Curation | None":
        stored = store.read_state().curation
        return None if stored is None else cls(**stored)

    def following(self, entries: Sequence[Entry]) -> "Curation":
        """Keep the choices that apply to these entries, following renamed micrographs."""
        names, choices = {entry.name for entry in entries}, {}
        moved = {choice[1]: choice for name, choice in self.choices.items() if name not in names}
        for entry in entries:
            choice = self.choices.get(entry.name) or (entry.content and moved.get(entry.content))
            if choice and choice[1] in ("", entry.content):
                choices[entry.name] = choice
        return replace(self, choices=choices)

    def reason_to_drop(self, entry: Entry, acquisition: Acquisition) -> str:
        if entry.name in self.choices:
            return "" if self.choices[entry.name][0] else "rejected"
        if entry.scan.verdict != Verdict.GOOD:
            return str(entry.scan.verdict)
        row = _row(entry, acquisition) if self.rules else {}
        broken = (rule for rule in map(Rule.parsed, self.rules) if not rule.holds_for(row))
        return next((f"not {rule}" for rule in broken), "")


def curate(
    store: Store, rules: Sequence[str] = (), reject: Sequence[str] = (), accept: Sequence[str] = ()
) -> list[Entry]:
    """Add to the folder's curation, and return its entries. New rules replace the earlier ones."""
    entries = _listed(store)
    store.require_own(KEPT_LIST)
    acquisitions = acquisitions_of(store, entries)
    rows = [_row(entry, acquisitions[entry.listed_name]) for entry in entries] if rules else []
    for rule in map(Rule.parsed, rules):
        rule.check(rows)
    rejected, accepted = (_named(entries, names) for names in (reject, accept))
    for name in set(reject) & set(accept):
        raise UsageError(f"{name} is both rejected and accepted; leave one out")
    with store.editing_state() as state:
        before = Curation(**state.curation or {})
        chosen = dict.fromkeys(rejected, False) | dict.fromkeys(accepted, True)
        choices = {e.name: (chosen[e.name], e.content) for e in entries if e.name in chosen}
        choices = {**before.choices, **choices}
        state.curation = vars(Curation(list(rules or before.rules), choices))
    if any(ASSUMED_OPTICS.keys() - one.optics.keys() for one in acquisitions.values()):
        _log.warning(
            "%s assumes 300 kV, a Cs of 2.7 mm and an amplitude contrast of 0.1 where no list gave "
            "them; pick from the list of a CTF job for yours", KEPT_LIST,
        )  # fmt: skip
    return apply_curation(store)


def set_curation(store: Store, curation: Curation | None) -> None:
    """Replace the folder's curation. A choice may concern a micrograph that is yet to be picked."""
    store.require_own(KEPT_LIST)
    with store.editing_state() as state:
        state.curation = vars(curation) if curation else None
    if store.listed():
        apply_curation(store)
        if Settings.kept_in(store).format == "cs":
            store.write_joined_cs()


def undo_curation(store: Store) -> list[Entry]:
    _listed(store)
    with store.editing_state() as state:
        state.curation = None
    return apply_curation(store)


def _listed(store: Store) -> list[Entry]:
    if not (entries := store.listed()):
        raise store.without_results()
    return entries


def apply_curation(store: Store) -> list[Entry]:
    """Bring the lists up to date with the folder's curation, and return its entries."""
    with store.locked("curation"):
        acquisitions, changes = acquisitions_of(store, entries := store.listed()), {}
        curation = (stored := Curation.kept_in(store)) and stored.following(entries)
        for entry in entries:
            acquisition = acquisitions[entry.listed_name]
            reason = curation.reason_to_drop(entry, acquisition) if curation else ""
            if reason != entry.dropped:
                changes[entry.name] = {"dropped": reason}
        if changes:
            store.drop_joined_cs()
            store.amend(changes)
        entries = store.listed()
        if curation:
            kept = {e.listed_name: _for_relion(e, acquisitions) for e in entries if not e.dropped}
            store.write(KEPT_LIST, micrographs_star(kept))
        else:
            store.delete(KEPT_LIST)
    return entries


def _for_relion(entry: Entry, acquisitions: Mapping[str, Acquisition]) -> Acquisition:
    """Fill in the optics, with the pixel size used for picking. RELION reads 1 as unknown."""
    acquisition, size = acquisitions[entry.listed_name], entry.scan.pixel_size_angstrom or 1
    optics = acquisition.optics | {
        c: v for c, v in ASSUMED_OPTICS.items() if c not in acquisition.optics
    }
    if _number(optics.get(PIXEL_SIZE, "")) != size:
        optics[PIXEL_SIZE] = f"{size:.6f}"
    return replace(acquisition, optics=optics)


def _row(entry: Entry, acquisition: Acquisition) -> dict[str, str]:
    row = table_row(entry._replace(dropped="")) | acquisition.optics | acquisition.columns
    return {column.lower(): text for column, text in row.items()}


def _named(entries: Sequence[Entry], names: Sequence[str]) -> list[str]:
    """Return the entries that these paths, file names or globs match."""

    def names_of(entry: Entry) -> set[str]:
        base = os.path.basename(entry.listed_name)  # noqa: PTH119
        return {entry.name, entry.listed_name, entry.location, base, without_extension(base)}

    found, known = [], [(entry.name, names_of(entry)) for entry in entries] if names else []
    for name in names:
        forms = {name, absolute(name)}
        exact = [one for one, aliases in known if forms & aliases]
        if len(exact) > 1 and name not in exact:
            raise UsageError(f"{name} may mean {exact[0]} or {exact[1]}; give its folder too")
        meant = [name] if name in exact else exact
        meant = meant or [
            one for one, aliases in known if any(fnmatchcase(n, name) for n in aliases)
        ]
        if not meant:
            raise UsageError(f"{name} is not among the picked micrographs; see summary.csv")
        found += meant
    return found
