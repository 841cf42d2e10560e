"""Particle centres as gpupick holds them, whatever file they came from or go to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.errors import UsageError
from gpupick.formats.verdict import Verdict

CLASS_NUMBER = "rlnClassNumber"
_PRINTED_ROWS = 5


@dataclass(frozen=True, eq=False)
class Picks:
    """The particles of one micrograph.

    `xy` is (n, 2): column and row in pixels of the image as stored, 0-based, with integers at
    pixel centres. `score` is (n,). `angle_deg` is (n,): the direction of the particle's axis,
    measured from +column towards +row, or NaN where there is none. `columns` holds any further
    (n,) values under RELION's names for them, such as rlnClassNumber. `remark` is any reason to
    doubt the micrograph, and `verdict` is what a `Picker` judged it to show.
    """

    xy: NDArray[np.float64]
    score: NDArray[np.float64]
    angle_deg: NDArray[np.float64]
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    remark: str = ""
    verdict: Verdict | None = None

    @classmethod
    def at(cls, xy: ArrayLike) -> Self:
        """Return bare centres, with a score of 1 and no angle."""
        centres = np.asarray(xy, np.float64).reshape(-1, 2)
        return cls(centres, np.ones(len(centres)), np.full(len(centres), np.nan))

    @classmethod
    def joined(cls, parts: Sequence["Picks"]) -> Self:
        """Concatenate the parts. A column is 0 in the parts that lack it."""
        names = dict.fromkeys(name for part in parts for name in part.columns)
        parts = [cls.at([]), *parts]
        return cls(
            np.concatenate([part.xy for part in parts]),
            np.concatenate([part.score for part in parts]),
            np.concatenate([part.angle_deg for part in parts]),
            {name: np.concatenate([part.column(name) for part in parts]) for name in names},
        )

    def column(self, name: str) -> NDArray[Any]:
        """Return a further column, or zeros, which RELION also reads as unset."""
        return self.columns.get(name, np.zeros(len(self), np.int64))

    def with_columns(self, columns: Mapping[str, ArrayLike]) -> Self:
        """Return the picks with these columns too. A single value fills its column."""
        added = {name: np.broadcast_to(v, len(self)).copy() for name, v in columns.items()}
        return replace(self, columns={**self.columns, **added})

    def table(self) -> dict[str, NDArray[Any]]:
        """Return every (n,) column by its name, as pandas and Polars take a table."""
        x, y = self.xy.T
        return {"x": x, "y": y, "score": self.score, "angle_deg": self.angle_deg, **self.columns}

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        if isinstance(rows, int | np.integer):  # an IndexError would silently end a loop
            raise UsageError("picks have no single rows; use `.xy` or `.table()`, or take a slice")
        columns = {name: values[rows] for name, values in self.columns.items()}
        score, angle_deg = self.score[rows], self.angle_deg[rows]
        if not isinstance(rows, np.ndarray):
            return type(self)(self.xy[rows], score, angle_deg, columns, self.remark, self.verdict)
        # Indexing is several times slower on an array of two dimensions.
        xy = self.xy.compress(rows, 0) if rows.dtype.kind == "b" else self.xy.take(rows, 0)
        return type(self)(xy, score, angle_deg, columns, self.remark, self.verdict)

    def __repr__(self) -> str:
        title = f"{len(self):,} pick{'s' * (len(self) != 1)}"
        columns = [
            [name, *(_printed(name, value) for value in values)]
            for name, values in self[:_PRINTED_ROWS].table().items()
            if name != "angle_deg" or not np.isnan(values).all()
        ]
        aligned = ([cell.rjust(max(map(len, cells))) for cell in cells] for cells in columns)
        rows = ["  ".join(row) for row in zip(*aligned, strict=True)] if len(self) else []
        return "\n".join([title, *rows, *["..."] * (len(self) > _PRINTED_ROWS)])


def _printed(name: str, value: Any) -> str:
    return f"{value:.{3 if name == 'score' else 1}f}" if isinstance(value, float) else str(value)


def flipped(picks: Picks, ny: int) -> Picks:
    """Return the picks mirrored in y, for an image of `ny` rows."""
    xy = np.column_stack((picks.xy[:, 0], ny - 1 - picks.xy[:, 1]))
    return replace(picks, xy=xy, angle_deg=-picks.angle_deg % 360)
