"""Class averages of the picks. They are saved, so a choice can be changed later."""

import secrets
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gpupick.drawing.tiles import TILE_PX, cut_tiles, tile_png
from gpupick.engine.suppression import clear_of
from gpupick.errors import GpupickError, UsageError
from gpupick.facility.mark_files import (
    KEPT,
    MISTAKES,
    PARTICLES,
    REJECTED,
    MarkList,
    marks_at,
    points_of,
)
from gpupick.facility.marked import SAME_PLACE_DIAMETERS
from gpupick.facility.sampling import evenly_spaced
from gpupick.formats import Picks, open_image
from gpupick.formats.picks import CLASS_NUMBER
from gpupick.formats.store import Store
from gpupick.formats.store.entries import content_digest
from gpupick.gui.listing import Entries, Listing
from gpupick.gui.marking import Work
from gpupick.gui.pictures import png_url
from gpupick.gui.plan import Plan
from gpupick.gui.targets import Note
from gpupick.particles.classes import SAMPLE_PICKS, classify
from gpupick.progress import Progress

_MOST_MICROGRAPHS = 16  # each gets marks, which slows every later training
_SHOWN_MEMBERS, _SHOWN_MICROGRAPHS, _MEMBER_SMOOTHING_PX = 48, 6, 2.2


class Members(NamedTuple):
    """The members of one class on one micrograph."""

    number: int
    marks: MarkList
    diameter_px: float

    def chosen(self, work: Work, choice: str | None) -> Work:
        """Apply a choice. It replaces earlier choices and contradicting marks at these places."""
        overruled = {KEPT: [MISTAKES], REJECTED: [PARTICLES]}.get(choice or "", [])
        own, reach_px = Picks.at(points_of(self.marks)), SAME_PLACE_DIAMETERS * self.diameter_px
        # Members of different classes may overlap, so earlier choices get a smaller radius.
        reaches_px = dict.fromkeys((KEPT, REJECTED), reach_px / 3) | dict.fromkeys(
            overruled, reach_px
        )
        left = {
            kind: marks_at(clear_of(Picks.at(points_of(work.marks.get(kind, ()))), own, px).xy)
            for kind, px in reaches_px.items()
        }
        return work.with_marks(left).edited({choice: self.marks} if choice else {}, {})


class ClassBook:
    """The classes of the latest classification, and the earlier ones that have a choice.

    `choices` holds KEPT or REJECTED by a class's id.
    """

    def __init__(self, store: Store) -> None:
        self._store, self.choices = store, Note(store, "class_choices")
        kept, chosen = store.read_json("classes", {}), self.choices.read()
        self.latest: list[str] = kept.get("latest", [])
        self._classes: dict[str, dict[str, Any]] = {
            key: one
            for key, one in kept.get("classes", {}).items()
            if key in (*chosen, *self.latest)
        }

    def described(self) -> list[dict[str, Any]]:
        choices, latest = self.choices.read(), self.latest
        earlier = (key for key in self._classes if key in choices and key not in latest)
        return [
            self._classes[key] | {"id": key, "members": None, "isLatest": key in latest}
            for key in (*latest, *earlier)
        ]

    def classify(self, plan: Plan, entries: Entries, among: list[int], progress: Progress) -> None:
        """Pick evenly spaced micrographs until there are enough picks, then classify the picks."""
        assert plan.learned
        order, picks, diameters_px = evenly_spaced(among, _MOST_MICROGRAPHS), {}, {}
        for place, number in enumerate(order):
            progress("Picking a sample", place / len(order) / 2)
            if found := selected(plan, entries, number):
                own, diameters_px[number] = found
                # Skip particles marked by hand. Save x and y, as classification recentres picks.
                marked = Picks.at(points_of(plan.marked(number).particles))
                own = clear_of(own, marked, 1)
                picks[number] = own.with_columns({"x": own.xy[:, 0], "y": own.xy[:, 1]})
            if sum(map(len, picks.values())) >= SAMPLE_PICKS:
                break
        progress("Aligning and averaging", 0.5)
        paths = {number: plan.listing[number].path for number in picks}
        each = list(paths.values()), list(picks.values()), list(diameters_px.values())
        classes, new = classify(*each, backend=plan.learned.backend), {}
        owners = [(path.name, content_digest(path), diameters_px[n]) for n, path in paths.items()]
        for k, average in enumerate(classes.averages):
            own_picks = (own[own.column(CLASS_NUMBER) == k + 1] for own in classes.picks)
            places = (
                np.rint(np.c_[own.column("x"), own.column("y")]).tolist() for own in own_picks
            )
            new[secrets.token_hex(6)] = {
                "number": k + 1,
                "picture": png_url(tile_png(average)),
                "count": int(classes.counts[k]),
                "share": float(classes.shares[k]),
                "trust": float(classes.trust[k]),
                "members": [[*owner, xy] for owner, xy in zip(owners, places, strict=True) if xy],
            }
        self._classes, self.latest = self._classes | new, list(new)
        self._store.write_json("classes", {"latest": self.latest, "classes": self._classes})

    def members(self, key: str, listing: Listing) -> list[Members]:
        """Return a class's members on the listed micrographs, even if their files have moved."""
        if key not in self._classes:
            raise UsageError("that class is gone; open the classes again")
        stored = {(name, content): rest for name, content, *rest in self._classes[key]["members"]}
        names = {name for name, _ in stored}
        paths: Mapping[int, Path] = {n: listing[n].path for n in listing.present}
        owners = {(p.name, content_digest(p)): n for n, p in paths.items() if p.name in names}
        return [
            Members(owners[owner], marks_at(xy), diameter_px)
            for owner, (diameter_px, xy) in stored.items()
            if owner in owners
        ]

    def gallery(self, key: str, listing: Listing) -> dict[str, Any]:
        """Return some members from several micrographs, and a strip of their pictures."""
        each = evenly_spaced(self.members(key, listing), _SHOWN_MICROGRAPHS)
        places, tiles = [], []
        for number, marks, diameter_px in each:
            xy = points_of(tuple(evenly_spaced(marks, _SHOWN_MEMBERS // len(each))))
            tiles += list(
                cut_tiles(open_image(listing[number].path), xy, np.zeros(len(xy)), diameter_px)
            )
            places += [{"number": number, "point": point} for point in xy.tolist()]
        strip = Image.new("L", (TILE_PX * max(len(tiles), 1), TILE_PX))
        for i, tile in enumerate(tiles):
            strip.paste(Image.open(BytesIO(tile_png(tile, _MEMBER_SMOOTHING_PX))), (i * TILE_PX, 0))
        strip.save(encoded := BytesIO(), "png")
        return {"members": places, "strip": png_url(encoded.getvalue())}


def selected(plan: Plan, entries: Entries, number: int) -> tuple[Picks, float] | None:
    """Return a micrograph's picks and their diameter, or None if it cannot be picked."""
    entry = entries.of(plan.listing, number)
    try:
        scan, peaks = plan.peaks(number, entry)
        selection = plan.selection(number, entry, scan, plan.settings.threshold)
    except GpupickError:
        return None
    return selection.apply(peaks, scan.shape_yx, scan.diameter_px), scan.diameter_px
