"""Checks a folder's model as micrographs arrive, and retrains one that had no labels."""

import logging
from collections.abc import Callable, Mapping, Sequence

from gpupick.backends.protocol import Backend
from gpupick.errors import GpupickError, InputError, as_options
from gpupick.facility.own_model import ENOUGH_MICROGRAPHS, OwnModel, next_training_at
from gpupick.facility.sampling import evenly_spaced
from gpupick.facility.scanning import LocalScanner
from gpupick.facility.settings import PickConfig, Settings
from gpupick.formats import Micrograph, open_image
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.particles.model import Model
from gpupick.progress import Progress

_RECENT, _POOR_SHARE = 12, 2 / 3  # a poor fit: this share of the last 12 have a remark
_COMPARED, _CLEAR_GAIN = 16, 2  # a new model must pass 2 more of 16 micrographs than the old

_log = logging.getLogger(__name__)


class Retraining:
    """`news` says why the model was last replaced, and `warning` that it fits poorly now.

    `given` holds the run's micrographs by location.
    """

    def __init__(self, store: Store, backend: Callable[[], Backend], progress: Progress) -> None:
        self._store, self._backend, self._progress = store, backend, progress
        self.news = self.warning = ""

    def before_picking(self, settings: Settings, given: Mapping[str, Micrograph]) -> None:
        """Train again if the collection has grown severalfold."""
        if settings.model or not self._unsupervised_note().get("retrain_at"):
            return
        with self._store.locked("model"):
            own, due = OwnModel(self._store), self._unsupervised_note().get("retrain_at", 0)
            if not due or self._store.count() + len(given) < due:
                return
            if len(collection := self._collection(settings, given)) >= due:
                reason = f"the collection has grown to {len(collection)} micrographs"
                _log.info("Training again, as %s", reason)
                if model := self._trained(settings, collection):
                    self._replace(model, len(collection), reason)
                else:
                    own.amend_note(retrain_at=2 * len(collection))

    def after_picking(
        self, settings: Settings, given: Mapping[str, Micrograph], remarks: Sequence[bool]
    ) -> None:
        """Judge the fit by the share of new scans with a remark, and retrain if that helps."""
        if not remarks:
            return
        with self._store.editing_state() as state:
            recent = [*state.recent_remarks, *remarks]
            recent, state.recent_remarks = recent[-max(_RECENT, len(remarks)) :], recent[-_RECENT:]
        was_poor, self.warning = bool(self.warning), ""
        if len(recent) < ENOUGH_MICROGRAPHS or sum(recent) < _POOR_SHARE * len(recent):
            return
        if (
            not settings.model
            and self._unsupervised_note()
            and self._retrain_if_better(settings, given)
        ):
            return
        self.warning = (
            f"{sum(recent)} of the last {len(recent)} micrographs are bad or unlike the training "
            "images. If they hold particles, the model fits poorly: train one on them"
        )
        if not was_poor:
            _log.warning("%s", self.warning)

    def _retrain_if_better(self, settings: Settings, given: Mapping[str, Micrograph]) -> bool:
        """Retrain, and return whether the new model was better and has replaced the old.

        The next try waits for 50% more micrographs, so a series of bad holes costs little.
        """
        with self._store.locked("model"):
            count, note, own = self._store.count(), self._unsupervised_note(), OwnModel(self._store)
            if not (old := own.load()) or count < note.get("check_at", 0):
                return False
            own.amend_note(check_at=count + max(ENOUGH_MICROGRAPHS, count // 2))
            if not (collection := self._collection(settings, given)):
                return False
            _log.info("Checking the model, as most of the latest micrographs do not fit it")
            if not (new := self._trained(settings, collection)):
                return False
            sample = evenly_spaced(collection, _COMPARED)
            n_old, n_new = (self._n_passed(PickConfig.of(settings, m), sample) for m in (old, new))
            if is_better := n_new >= n_old + _CLEAR_GAIN:
                self._replace(new, len(collection), "it did not fit most micrographs")
            return is_better

    def _collection(self, settings: Settings, given: Mapping[str, Micrograph]) -> list[Micrograph]:
        """Return the micrographs to retrain on; none if the present model must stay.

        It stays if a user has edited its picks, or if many micrographs have other settings.
        """
        store, entries = self._store, self._store.listed()
        records = filter(None, (store.records.read(entry.name) for entry in entries))
        alike = [*given.values(), *OwnModel(store).with_same_settings(settings, given)]
        n_unlike = len({entry.location for entry in entries} | given.keys()) - len(alike)
        if 4 * n_unlike > len(alike) or any(map(store.records.edited_file, records)):
            return []
        # A wrong model gives wrong verdicts, so only the user's choices count.
        unwanted = {e.location for e in entries if e.dropped not in ("", e.scan.verdict)}
        return [m for m in alike if absolute(m.path) not in unwanted and _opens(m)]

    def _unsupervised_note(self) -> dict[str, int]:
        """Return the note on the folder's model; empty if the model is supervised."""
        own = OwnModel(self._store)
        return {} if own.is_supervised else own.note or {}

    def _trained(self, settings: Settings, collection: Sequence[Micrograph]) -> Model | None:
        try:
            return OwnModel(self._store).trained(
                settings, collection, self._backend(), self._progress
            )
        except InputError as fault:
            _log.info("The model stays, as %s", as_options(str(fault)))
            return None

    def _n_passed(self, config: PickConfig, sample: Sequence[Micrograph]) -> int:
        outcomes = (outcome for _, outcome in LocalScanner(config, self._backend()).scan(sample))
        return sum(not isinstance(one, GpupickError) and not one[0].remark for one in outcomes)

    def _replace(self, model: Model, count: int, reason: str) -> None:
        own = OwnModel(self._store)
        request = (own.note or {}).get("request")
        own.install(model, request=request, **next_training_at(model, count))
        self.news = f"The model was replaced, as {reason}. Earlier micrographs are picked again"
        _log.info("%s", self.news)


def _opens(micrograph: Micrograph) -> bool:
    try:
        open_image(micrograph.path)
    except InputError:
        return False
    return True
