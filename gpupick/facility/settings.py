"""The settings that a folder keeps. Each has the name of its option."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from gpupick.backends.protocol import Backend
from gpupick.errors import UsageError
from gpupick.filaments.segments import MIN_LENGTH_WIDTHS, SPACING_WIDTHS, Segmenting
from gpupick.formats.coordinates.writing import check_kind
from gpupick.formats.folders import from_here
from gpupick.formats.output import digest
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Scan
from gpupick.imaging.mask_files import PAINTED, UNMASKED
from gpupick.length import Length
from gpupick.particles.model import Model
from gpupick.particles.picker import Picker
from gpupick.particles.selection import BORDER_DIAMETERS, Selection

Changes = Mapping[str, Any]  # new values of some settings; a default value resets its setting

# These are kept per micrograph: a run changes them only for the micrographs that it is given.
OF_MICROGRAPHS = ("pixel_size", "mask")
_PATHS = ("model", "exclude", "marks")
SEVERAL = ("mask", "species")  # these hold any number of paths
_LENGTHS = ("diameter", "filament_width", "border", "min_distance", "spacing", "min_length")


@dataclass(frozen=True)
class Settings:
    """Paths are absolute. Without a `model`, the folder's own is used."""

    model: str | None = None
    diameter: Length | None = None
    filament_width: Length | None = None
    pixel_size: float | None = None
    contrast: str | None = None
    seed: int = 0
    stride: int = 1
    exclude: str | None = None
    species: tuple[str, ...] = ()  # the models of a mixture's other species
    mask: tuple[str, ...] = ()
    auto_mask: bool = True
    marks: str | None = None
    threshold: float | None = None
    border: Length | None = None
    min_distance: Length | None = None
    spacing: Length | None = None
    min_length: Length | None = None
    format: str = "star"
    overlay: bool = False

    @classmethod
    def kept_in(cls, store: Store) -> Self:
        return cls(**from_json(store.read_state().settings, store))

    @classmethod
    def pending_in(cls, store: Store) -> Self:
        """Return the folder's settings, with what has been set in the GUI since."""
        state = store.read_state()
        return cls(**from_json(state.settings, store)).changed(from_json(state.pending, store))

    def changed(self, changes: Changes) -> Self:
        """A diameter and a filament's width are two names for one size."""
        has_size = changes.get("diameter") or changes.get("filament_width")
        sized = replace(self, diameter=None, filament_width=None) if has_size else self
        return replace(sized, **changes)

    def differences_from(self, other: "Settings") -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(other, name)}

    @property
    def size(self) -> Length:
        return self.filament_width or self.diameter or Length()

    @property
    def all_masks(self) -> tuple[str, ...]:
        """The masks, and what is painted in the folder of the marks."""
        painted = self.marks and f"{self.marks}/{PAINTED}"
        is_further = painted and painted not in self.mask and Path(painted).is_dir()
        return (*self.mask, painted) if painted and is_further else self.mask

    @property
    def unmask(self) -> str | None:
        """The folder of the areas in which the automatic mask was erased."""
        folder = self.marks and f"{self.marks}/{UNMASKED}"
        return folder if folder and Path(folder).is_dir() else None

    def of_micrographs(self, store: Store) -> dict[str, Any]:
        """Return the per-micrograph settings, as they read back from JSON."""
        own = to_json({name: getattr(self, name) for name in OF_MICROGRAPHS}, store)
        return json.loads(json.dumps(own))

    def training_options(self) -> dict[str, Any]:
        """Return the arguments of `train` that these set."""
        size_name = "filament_width" if self.filament_width else "diameter"
        options = {
            f"{size_name}_angstrom": self.size.angstrom,
            f"{size_name}_px": self.size.px,
            "pixel_size_angstrom": self.pixel_size,
            "contrast": self.contrast,
            "seed": self.seed,
            "mask": tuple(map(from_here, self.mask)),
        }
        return {name: value for name, value in options.items() if value} | (
            {} if self.auto_mask else {"auto_mask": False}
        )

    def selection(self, model: Model, name: str, scan: Scan) -> Selection:
        border, min_distance, spacing, min_length = (
            length.in_px(name, scan.pixel_size_angstrom) / scan.diameter_px if length else default
            for length, default in (
                (self.border, BORDER_DIAMETERS),
                (self.min_distance, 0),
                (self.spacing, SPACING_WIDTHS),
                (self.min_length, MIN_LENGTH_WIDTHS),
            )
        )
        threshold = model.threshold if self.threshold is None else self.threshold
        return Selection(threshold, border, min_distance, Segmenting(spacing, min_length))

    def check_kind(self, traces_filaments: bool) -> None:
        """Refuse the options of particles for filaments, and the other way round."""
        names = ("min_distance", "stride") if traces_filaments else ("spacing", "min_length")
        cause = "filaments are traced" if traces_filaments else "there is no --filament-width"
        for name in self.differences_from(Settings()).keys() & names:
            raise UsageError(f"{option_of(name)} has no effect, as {cause}; leave it out")
        check_kind(self.format, traces_filaments)


NAMES = tuple(field.name for field in fields(Settings))


def set_pending(store: Store, changes: Changes) -> None:
    """Record changes made in the GUI. They become the folder's once it picks with them."""
    with store.editing_state() as state:
        kept = Settings(**from_json(state.settings, store))
        shown = kept.changed(from_json(state.pending, store)).changed(changes)
        state.pending = to_json(shown.differences_from(kept), store)


def option_of(name: str) -> str:
    return "--no-auto-mask" if name == "auto_mask" else f"--{name.replace('_', '-')}"


def as_words(changes: Changes) -> list[str]:
    """Return the changes as options of `pick`."""
    words: list[str] = []
    for name, value in changes.items():
        if value == getattr(Settings, name):
            words += "--reset", option_of(name).removeprefix("--")
        elif isinstance(value, bool):
            words.append(option_of(name))
        elif name != "species":  # only a run on the whole mixture sets these
            for one in value if name == "mask" else [value]:
                words += (
                    option_of(name),
                    f"{one:.10g}" if isinstance(one, float) else from_here(str(one)),
                )
    return words


def to_json(changes: Changes, store: Store) -> dict[str, Any]:
    return _with_paths(changes, store.portable)


def from_json(stored: Changes, store: Store) -> dict[str, Any]:
    lengths = {name: Length(*stored[name]) for name in _LENGTHS if stored.get(name)}
    return _with_paths(stored, store.resolved) | lengths


def _with_paths(changes: Changes, convert: Any) -> dict[str, Any]:
    paths = {name: convert(changes[name]) for name in _PATHS if changes.get(name)}
    several = {name: tuple(map(convert, changes[name])) for name in SEVERAL if name in changes}
    return {**changes, **paths, **several}


class PickConfig(NamedTuple):
    """Settings with their models loaded, as they are sent to other processes."""

    settings: Settings
    model: Model
    excluded: Model | None = None
    other_species: tuple[Model, ...] = ()

    @classmethod
    def of(
        cls, settings: Settings, model: Model, load: Callable[[str], Model] = Model.load
    ) -> "PickConfig":
        contrast: Changes = {"contrast": settings.contrast} if settings.contrast else {}
        excluded = replace(load(settings.exclude), **contrast) if settings.exclude else None
        others = tuple(replace(load(path), **contrast) for path in settings.species)
        return cls(settings, replace(model, **contrast), excluded, others)

    def of_each_species(self) -> list["PickConfig"]:
        """Return a config that scans for each species alone, with this one's first."""
        unsized = replace(self.settings, diameter=None)
        others = (PickConfig(unsized, model, self.excluded) for model in self.other_species)
        return [self._replace(other_species=()), *others]

    def picker_options(self) -> dict[str, Any]:
        """Return the arguments of `Picker` that change its peaks."""
        settings, size = self.settings, self.settings.size
        return {
            # Fill in the model's diameter, so that giving the same value changes no fingerprint.
            "diameter_angstrom": size.angstrom
            or (None if size.px else self.model.diameter_angstrom),
            "diameter_px": size.px,
            "pixel_size_angstrom": settings.pixel_size,
            "stride": settings.stride,
            "exclude": self.excluded,
            "mask": settings.all_masks or None,
            "auto_mask": settings.auto_mask,
        }

    def picker(self, backend: Backend) -> Picker:
        return Picker(self.model, backend, unmask=self.settings.unmask, **self.picker_options())


def fingerprint(*values: Any) -> str:
    """Return a short digest that is equal for equal values."""
    return digest(json.dumps(values, sort_keys=True, default=_plain).encode())


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return digest(value.to_bytes())
    if is_dataclass(value):
        return vars(value)
    raise TypeError(f"a {type(value).__name__} has no fingerprint")
