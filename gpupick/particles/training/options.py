"""What a training is asked to do, checked before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gpupick.errors import UsageError, positive
from gpupick.filaments.tracing import WIDTH_PX
from gpupick.imaging.mask_files import as_text
from gpupick.particles.masks import AUTO_MASKS, FILAMENT_MASKS
from gpupick.particles.model import CONTRASTS

LEARNERS = ("trees", "qda")
PRESETS = ("default", "paper")
DEFAULT_FEATURES = 1000
MAX_TREES = 400
PAPER_STAGES = (3, 7, 12, 18)
MAX_QDA_FEATURES = 200  # their votes then cannot overflow a score


def core_seconds(options: Mapping[str, Any]) -> float:
    """Estimate a training's time on one core, to decide whether starting a GPU is worthwhile."""
    has_width = options.get("filament_width_angstrom") or options.get("filament_width_px")
    return 30.0 if has_width or options.get("preset") == "paper" else 3.0


@dataclass(frozen=True)
class TrainingOptions:
    """The keyword arguments of `train`. None is needed.

    A diameter or a `contrast`, "dark" or "bright", that is not given is found in the micrographs.
    `flip_y` and `binning` say how label files differ
    from their format's convention. `features` is how many Haar features to draw from the pool,
    or "all". `learner` is the weak learner: small "trees", or the paper's "qda". The `preset`
    "paper" is the published method: it sets the learner, the window and the orientations, and
    uses all features unless `features` is given. `stages` is how many features each stage of the
    "qda" learner has. `map` is the path of a 3-D map, whose projections then stand in for labels,
    imaged at `defocus_um` or over a usual range. `mask` and `auto_mask` are as in `Picker`.
    With a filament's width the model traces filaments, and the width is its diameter.
    """

    diameter_angstrom: float | None = None
    diameter_px: float | None = None
    pixel_size_angstrom: float | None = None
    contrast: str | None = None
    flip_y: bool = False
    binning: float = 1.0
    preset: str = "default"
    learner: str | None = None
    features: int | Literal["all"] | None = None
    trees: int = 40
    stages: tuple[int, ...] = PAPER_STAGES
    map: str | None = None
    map_voxel_size_angstrom: float | None = None
    defocus_um: float | None = None
    seed: int = 0
    mask: str | tuple[str, ...] | None = None
    auto_mask: bool = True
    filament_width_angstrom: float | None = None
    filament_width_px: float | None = None

    def __post_init__(self) -> None:
        self._take_filament_width()
        if self.diameter_angstrom is not None and self.diameter_px is not None:
            raise UsageError("give diameter_angstrom or diameter_px, not both")
        for name in ("diameter_angstrom", "diameter_px", "pixel_size_angstrom", "binning"):
            object.__setattr__(self, name, positive(name, getattr(self, name)))
        paper = self.preset == "paper"
        if paper and self.learner not in (None, "qda"):
            raise UsageError(f"the paper's learner is qda, not {self.learner}; leave one out")
        if self.learner is None:
            object.__setattr__(self, "learner", "qda" if paper else "trees")
        if self.features is None:
            object.__setattr__(self, "features", "all" if paper else DEFAULT_FEATURES)
        for name, choices in (("contrast", CONTRASTS), ("preset", PRESETS), ("learner", LEARNERS)):
            if getattr(self, name) not in (*choices, None):
                raise UsageError(f"{name} is {getattr(self, name)!r}; give {' or '.join(choices)}")
        if self.features != "all" and not (isinstance(self.features, int) and self.features > 0):
            raise UsageError(f"features is {self.features!r}; give a count above 0, or 'all'")
        if not 1 <= self.trees <= MAX_TREES:
            raise UsageError(f"trees is {self.trees}; give 1 to {MAX_TREES}")
        self._check_stages()
        self._check_map()
        object.__setattr__(self, "mask", as_text(self.mask))
        if self.seed < 0:
            raise UsageError(f"seed is {self.seed}; give 0 or more")
        object.__setattr__(self, "seed", int(self.seed))

    def _take_filament_width(self) -> None:
        width = self.filament_width_angstrom, self.filament_width_px
        if width == (None, None):
            return
        if None not in width:
            raise UsageError("give filament_width_angstrom or filament_width_px, not both")
        if (self.diameter_angstrom, self.diameter_px) not in (width, (None, None)):
            raise UsageError("give `filament_width_px` or `diameter_px`, not both")
        for unit, value in zip(("angstrom", "px"), width, strict=True):
            for name in (f"filament_width_{unit}", f"diameter_{unit}"):
                object.__setattr__(self, name, positive("the filament's width", value))
        for name, is_given in (
            ("map", self.map),
            ("preset", self.preset != "default"),
            ("learner", self.learner not in (None, "trees")),
            ("features", self.features not in (None, DEFAULT_FEATURES)),
            ("trees", self.trees != TrainingOptions.trees),
        ):
            if is_given:
                raise UsageError(f"`{name}` is for particles, not filaments; leave it out")

    def _check_stages(self) -> None:
        stages = tuple(int(size) for size in self.stages)
        object.__setattr__(self, "stages", stages)
        if not stages or min(stages) < 1 or sum(stages) > MAX_QDA_FEATURES:
            raise UsageError(f"stages is {stages}; give 1 to {MAX_QDA_FEATURES} features in all")
        if stages != PAPER_STAGES and self.learner != "qda":
            raise UsageError(
                "stages are for the qda learner; give `preset='paper'` or `learner='qda'`"
            )

    def _check_map(self) -> None:
        object.__setattr__(self, "map", self.map and str(self.map))
        for name in ("map_voxel_size_angstrom", "defocus_um"):
            object.__setattr__(self, name, positive(name, getattr(self, name)))
            if getattr(self, name) and not self.map:
                raise UsageError(f"{name} is for projecting a map; give `map` too")
        if (self.defocus_um or 0) > 100:
            raise UsageError(f"the defocus is {self.defocus_um:g} µm; give it in µm, not in Å")

    @property
    def working_diameter_px(self) -> float:
        """The particle's size once micrographs are resampled. The paper's is KLH at 8.8 Å."""
        if self.traces_filaments:
            return WIDTH_PX
        return 45.0 if self.preset == "paper" else 20.0

    @property
    def traces_filaments(self) -> bool:
        return bool(self.filament_width_angstrom or self.filament_width_px)

    @property
    def auto_masks(self) -> tuple[str, ...]:
        return (FILAMENT_MASKS if self.traces_filaments else AUTO_MASKS) if self.auto_mask else ()

    @property
    def bright(self) -> bool:
        return self.contrast == "bright"

    @property
    def n_features(self) -> int | None:
        """None stands for the whole pool."""
        return self.features if isinstance(self.features, int) else None
