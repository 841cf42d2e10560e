"""The undo history. Later acts override earlier ones, and any act can be undone.

An act edits some targets, such as a micrograph's marks or a setting. A target's value is the result
of replaying, in order, the acts that are not undone. The folder stores the values. The history
keeps only what it needs for a replay.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from gpupick.errors import GpupickError, UsageError

Edit = Callable[[Any], Any]


class Target(Hashable, Protocol):
    def read(self) -> Any: ...

    def write(self, value: Any, /) -> None: ...


Edits = Mapping[Target, Edit]


class _Step(NamedTuple):
    act: str | None  # None for a change by another program
    edit: Edit
    after: Any


class History:
    """Not thread-safe. Calls are idempotent, so a request may be resent."""

    def __init__(self) -> None:
        self._steps: dict[Target, list[_Step]] = defaultdict(list)
        self._targets: dict[str, list[Target]] = {}
        self._undone: set[str] = set()

    def has(self, act: str) -> bool:
        return act in self._targets

    def do(self, act: str, edits: Edits) -> None:
        if not self.has(act):
            before = {target: self._up_to_date(target) for target in edits}
            self._commit(
                {
                    target: [*steps, _Step(act, edits[target], edits[target](steps[-1].after))]
                    for target, steps in before.items()
                }
            )
            self._targets[act] = list(edits)

    def set_undone(self, act: str, is_undone: bool) -> None:
        if not self.has(act):
            raise UsageError("that change was never made")
        undone = self._undone | {act} if is_undone else self._undone - {act}
        self._commit({t: _replayed(self._up_to_date(t), act, undone) for t in self._targets[act]})
        self._undone = undone

    def _up_to_date(self, target: Target) -> list[_Step]:
        """Return a target's steps. A change by another program is a step that cannot be undone."""
        steps, now = self._steps[target], target.read()
        if not steps or steps[-1].after != now:
            steps.append(_Step(None, lambda _: now, now))
        return steps

    def _commit(self, new: Mapping[Target, list[_Step]]) -> None:
        """If one target cannot be written, none is changed."""
        written = []
        try:
            for target, steps in new.items():
                if steps[-1].after != self._steps[target][-1].after:
                    target.write(steps[-1].after)
                    written.append(target)
        except GpupickError:
            for target in written:
                target.write(self._steps[target][-1].after)
            raise
        self._steps.update(new)


def _replayed(steps: list[_Step], act: str, undone: set[str]) -> list[_Step]:
    start = [step.act for step in steps].index(act)
    if any(step.act is None for step in steps[start:]):
        raise UsageError("another program has changed this since")
    new = steps[:start]
    for step in steps[start:]:
        value = new[-1].after
        new.append(step._replace(after=value if step.act in undone else step.edit(value)))
    return new
