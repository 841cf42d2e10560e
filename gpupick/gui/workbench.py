"""The GUI's queries and commands, independent of HTTP."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from gpupick.engine.model_file import require_replaceable
from gpupick.errors import InputError, UsageError
from gpupick.facility.job import Job
from gpupick.facility.mark_files import SPECIES, folder_of
from gpupick.facility.own_model import MODEL
from gpupick.facility.run import pick_all
from gpupick.formats.folders import absolute, from_here
from gpupick.formats.store import SPECIES_NOTE, Store
from gpupick.gui.acts import MAIN_SPECIES, Acts
from gpupick.gui.background import Task
from gpupick.gui.classes import ClassBook, selected
from gpupick.gui.following import Follower
from gpupick.gui.history import Edits, History
from gpupick.gui.listing import Entries
from gpupick.gui.opening import Setup
from gpupick.gui.plan import Plan, input_words
from gpupick.gui.session import Session
from gpupick.gui.survey import Survey
from gpupick.gui.viewing import Json, Viewer
from gpupick.gui.wording import for_gui
from gpupick.particles.training.labels import MIN_LABELS
from gpupick.progress import Progress

_NAMED_FAILURES = 5


class Workbench:
    """Thread-safe. No method waits for training to finish."""

    def __init__(self, setup: Setup) -> None:
        store = Store(setup.out)
        if store.read_json(SPECIES_NOTE, {}):
            raise store.without_results()
        require_replaceable(setup.out / MODEL)
        with ExitStack() as ownership:
            try:
                ownership.enter_context(store.locked("gui", wait=False))
            except BlockingIOError:
                raise InputError(
                    f"{setup.out}: another gpupick gui is working here; use its address, or stop it"
                ) from None
            self.session = session = Session(setup, store)
            self._ownership = ownership.pop_all()
        self.revision, self.viewer, self.classes = (
            session.revision,
            Viewer(session),
            ClassBook(store),
        )
        self.acts, self._history = Acts(session, self.classes), History()
        self._picking: Task[Json] = Task(self.revision)
        self._classifying: Task[None] = Task(self.revision)
        self._comparing: Task[Json] = Task(self.revision)
        self.survey = Survey(store, setup.inputs)
        self.follower = Follower(
            self.survey, self.revision, session.look, session.current, self._is_user_waiting
        )
        self.follower.start(session.wait_for_first_picture)

    def close(self) -> None:
        self.session.has_shown.set()
        self.follower.close()
        for task in (self._picking, self._classifying, self._comparing, self.session.training):
            task.stop()
            task.wait()
        self._ownership.close()

    def _is_user_waiting(self) -> bool:
        """The first training does not count: it may have to compile, and would delay the list."""
        is_learning = self.session.training.is_busy and self.session.current()[0].learned
        tasks = self._picking, self._classifying, self._comparing
        return bool(is_learning) or any(task.is_busy for task in tasks)

    def state(self) -> Json:
        """Return the state of the whole data set."""
        session = self.session
        with session.turn:
            # Read the task states before the results, so a finished task always has its result.
            revision, training = self.revision.number, session.training.state()
            classifying, picking = self._classifying.state(), self._picking.state()
            comparing, (plan, _), marking = (
                self._comparing.state(),
                session.current(),
                session.marking,
            )
            settings, learned = plan.settings, plan.learned
            counts = {n: {k: len(m) for k, m in own.items()} for n, own in marking.marks.items()}
            is_corrected = marking.has_any or settings.threshold is not None
            doubts = learned.model.doubts if learned and not is_corrected else []
            return {
                "revision": revision,
                "plan": plan.number,
                "marks": {"changes": marking.n_changes, "counts": counts},
                "species": (species := self.acts.species()),
                "threshold": settings.threshold,
                "ownThreshold": learned and learned.model.threshold,
                "diameter": settings.size._asdict() if any(settings.size) else None,
                "pixelSize": settings.pixel_size,
                "generation": learned.generation if learned else 0,
                "doubts": list(map(for_gui, doubts)),
                "lacksModel": plan.shows_stored_picks,
                "peaksKey": self.viewer.peaks_key(plan),
                "training": training,
                "classes": classifying
                | {"latest": self.classes.latest, "choices": self.classes.choices.read()},
                "comparing": comparing | {"result": self._comparing.result},
                "picking": picking | {"result": self._picking.result},
                "survey": self.survey.totals | {"fault": self.follower.fault},
                "command": plan.command(session.setup),
                "speciesCommand": self._species_command(plan, species),
            }

    def _species_command(self, plan: Plan, names: list[str]) -> str:
        """Return the command that picks every species with enough marks, or "" if none has."""
        setup, marking = self.session.setup, self.session.marking
        kinds = {name: f"{SPECIES}/{name}" for name in names}
        others = {
            n: folder_of(setup.out, kind)
            for n, kind in kinds.items()
            if sum(map(len, marking.all_of(kind).values())) >= MIN_LABELS
        }
        if not (others and plan.learned):
            return ""
        sources = {MAIN_SPECIES: from_here(plan.learned.path)} | others
        words = [word for name, path in sources.items() for word in ("--species", f"{name}={path}")]
        words += ["--pixel-size", f"{size:g}"] if (size := plan.settings.pixel_size) else []
        out = from_here(f"{absolute(setup.out)}_species")
        return shlex.join(["gpupick", "pick", *input_words(setup), *words, "--out", out])

    # The history

    def do(self, act: str, edits: Callable[[], Edits]) -> None:
        """Apply an act. `act` is an id that the caller chooses; a repeated id is ignored."""
        with self.session.turn:
            if not self._history.has(act):
                self.session.marking.follow_files()
                self._history.do(act, edits())
                self.session.changed()

    def set_undone(self, act: str, is_undone: bool) -> None:
        with self.session.turn:
            self.session.marking.follow_files()
            self._history.set_undone(act, is_undone)
            self.session.changed()

    # Classes

    def classify(self) -> None:
        if self.session.traces_filaments:
            raise UsageError("the GUI has no classes of filaments; run gpupick classes")
        self._classifying.start_if_idle(self._classify)

    def _classify(self, progress: Progress) -> None:
        plan, entries = self.session.learned_plan(progress)
        dropped = {n for n, row in self.survey.rows(0)["rows"] if row and row.dropped}
        kept = [number for number in plan.listing.present if number not in dropped]
        self.classes.classify(plan, entries, kept, progress)

    def choose_classes(self, act: str, choices: Mapping[str, str | None]) -> None:
        """Apply the choices, then count the picks before and after in the background."""

        def compare(progress: Progress) -> Json:
            after = self.session.learned_plan(progress)
            each = (self.classes.members(key, after[0].listing) for key in choices)
            numbers = {members.number for own in each for members in own}

            def count(plan: Plan, entries: Entries) -> int:
                found = (selected(plan, entries, number) for number in numbers)
                return sum(len(picks) for picks, _ in filter(None, found))

            counts = {"before": count(*before), "after": count(*after)}
            return {"act": act, "micrographs": len(numbers), **counts}

        with self.session.turn:
            is_new, before = not self._history.has(act), self.session.current()
            self.do(act, lambda: self.acts.choose_classes(choices))
            if is_new and before[0].learned:
                self._comparing.start(compare)

    # Picking everything

    def pick_all(self) -> None:
        self._picking.start_if_idle(self._pick_all)

    def stop_picking(self) -> None:
        self._picking.stop()

    def _pick_all(self, progress: Progress) -> Json:
        setup = self.session.setup
        self.follower.catch_up()
        try:
            plan, _ = self.session.learned_plan(progress)
            assert plan.learned
            totals = self.survey.totals
            is_written = totals["plan"] == plan.number and totals["areFilesCurrent"]
            if is_written and plan.keeps_settings and not totals["failed"]:
                return {"failures": []}  # passing the model would stop automatic retraining
            compute = replace(setup.compute, backend=plan.learned.backend)
            job = Job(setup.out, plan.changes, compute=compute, inputs=tuple(setup.inputs))
            run = pick_all(job, plan.listing.listed(), None, progress)
        finally:
            self.follower.catch_up()
        return {"failures": [for_gui(entry.error) for entry in run.failed[:_NAMED_FAILURES]]}
