"""An open output folder: its micrographs, marks, model and plan, all kept up to date."""

import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpupick.errors import InputError
from gpupick.facility.mark_files import KEPT, PARTICLES
from gpupick.facility.settings import Settings, fingerprint
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry, Stamp, stamp_of
from gpupick.gui.background import Revision, Task
from gpupick.gui.learning import ModelKeeper, TrainingRequest, n_listed
from gpupick.gui.listing import Entries, Listing
from gpupick.gui.marking import Marking
from gpupick.gui.opening import Setup, given_masks, size_of, take_arguments, without_masks
from gpupick.gui.plan import Plan
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.mask_files import PAINTED, mask_stamps
from gpupick.particles.training.options import TrainingOptions
from gpupick.progress import Progress


class Session:
    """Thread-safe. To make a change, hold the lock `turn`, and call `changed` afterwards."""

    def __init__(self, setup: Setup, store: Store) -> None:
        self.store, self.revision, self.turn = store, Revision(), threading.RLock()
        self.setup = setup = without_masks(setup, store)
        self.listing = Listing().following(setup.micrographs)
        self.marking = Marking(setup.out, self.listing.micrographs)
        self.traces_filaments, labels, are_stored = take_arguments(setup, store, self.marking)
        self._keeper = ModelKeeper(store, setup.compute, labels, are_stored)
        self.training: Task[None] = Task(self.revision)
        self.has_shown = threading.Event()
        self._entries = Entries(store)
        self._training_request: TrainingRequest | None = None
        self._news: str | None = None  # digest of another program's model, not yet loaded
        self._plan: tuple[object, Plan] | None = None
        self._stamps: dict[int, Stamp | None] = {}
        self._n_replaced: Counter[int] = Counter()
        self._masks_key = self._masks_key_now()
        self.changed()

    def wait_for_first_picture(self) -> None:
        """Call this before work that holds the GIL, which would delay the first picture."""
        self.has_shown.wait(self.setup.head_start_s)
        self.has_shown.set()

    def current(self) -> tuple[Plan, Entries]:
        """Return the current plan and the folder's current entries."""
        with self.turn:
            state, keeper, marking = self.store.read_state(), self._keeper, self.marking
            learned, is_stored = keeper.latest, keeper.shows_stored_picks
            key = (
                *(
                    state.settings,
                    state.pending,
                    state.curation,
                    learned and (learned.generation, learned.path),
                ),
                *(
                    is_stored,
                    marking.n_changes,
                    marking.n_readings,
                    self._masks_key,
                    id(self.listing),
                ),
            )
            if not self._plan or self._plan[0] != key:
                number = self._plan[1].number + 1 if self._plan else 1
                masks_key = f"{self._masks_key} {marking.n_readings}"
                plan = Plan(
                    self.store, self.listing, marking, learned, is_stored, masks_key, number
                )
                self._plan = key, plan
            self._entries = self._entries.renewed()
            return self._plan[1], self._entries

    def at(self, number: int) -> tuple[Plan, Entry | None]:
        plan, entries = self.current()
        return plan, entries.of(plan.listing, number)

    def opened(self, number: int) -> Image:
        plan, entry = self.at(number)
        return open_micrograph(plan.listing[number], plan.settings_of(entry).pixel_size)

    def look(self) -> None:
        """Read the changes that other programs have made to the input files and the folder."""
        listing, masks = self.listing, given_masks(Settings.pending_in(self.store), self.setup.out)
        with suppress(InputError):  # a list is being rewritten, or a folder is unavailable
            listing = listing.following(self.setup.search(masks))
        stamps = {number: stamp_of(listing[number].path) for number in listing.present}
        masks_key = self._masks_key_now()
        with self.turn:
            self._n_replaced.update(
                n for n, old in self._stamps.items() if stamps.get(n, old) != old
            )
            self._stamps, self._masks_key = stamps, masks_key
            if listing is not self.listing:
                self.marking.reread(listing.micrographs)
                self.listing = listing
            self.marking.follow_files()
            self._learn_if_needed()

    def changed(self) -> None:
        with self.turn:
            self._learn_if_needed()
        self.revision.advance()

    def learned_plan(self, progress: Progress) -> tuple[Plan, Entries]:
        """Wait until the model has learned every mark."""
        with self.turn:
            latest = self._keeper.latest
            self._learn_if_needed(is_forced=bool(latest and not Path(latest.path).exists()))
        while not self.training.wait(0.1):
            progress("Waiting for the model", 0.0)
        plan, entries = self.current()
        if error := self.training.state()["error"]:
            raise InputError(f"there is no model of the present marks; {error}")
        if not plan.learned:
            raise InputError(
                "the model that picked this folder is not in it. Start gpupick gui with that "
                "--model, or correct a pick to train a new one on the folder's picks"
            )
        return plan, entries

    def options(self, settings: Settings) -> TrainingOptions:
        masks = *given_masks(settings, self.setup.out), absolute(self.setup.out / PAINTED)
        settings = replace(settings, mask=masks)
        if self.traces_filaments:
            first = None if any(settings.size) else self._keeper.start.model()
            if not (first or any(settings.size)):
                raise InputError("filaments need a width; give `filament_width_angstrom`")
            settings = settings.changed(
                {"filament_width": size_of(first) if first else settings.size}
            )
        return TrainingOptions(**settings.training_options(), **self.setup.training)

    def _learn_if_needed(self, is_forced: bool = False) -> None:
        marking, settings = self.marking, Settings.pending_in(self.store)
        unwanted = {kind for own in marking.marks.values() for kind in own} - {PARTICLES, KEPT}
        changed = marking.n_strokes.keys() | self._n_replaced.keys()
        options = self.options(settings)
        request = TrainingRequest(
            options,
            marking.all_of(PARTICLES, KEPT),
            marking.all_of(*sorted(unwanted)),
            {n: (marking.n_strokes[n], self._n_replaced[n]) for n in changed},
            mask_stamps(options.mask or ()),
            marking.has_any,
            n_listed(self.listing.micrographs),
            self.listing.micrographs,
        )

        def learn(progress: Progress) -> None:
            self.wait_for_first_picture()
            self._keeper.learn(request, progress)
            if self._keeper.start.has_news():
                self._keeper.learn(request, progress)

        news = self._keeper.start.digest() if self._keeper.start.has_news() else None
        has_other_model, self._news = news not in (None, self._news), news
        if is_forced or has_other_model or request != self._training_request:
            self._training_request = request
            self.training.start(learn)

    def _masks_key_now(self) -> str:
        return fingerprint(
            mask_stamps(given_masks(Settings.pending_in(self.store), self.setup.out))
        )
