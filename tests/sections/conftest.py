from dataclasses import replace

import pytest

from gpupick.sections.discs import classifier
from gpupick.sections.presets import PRESETS


@pytest.fixture(autouse=True)
def small_trainings(request, monkeypatch):
    """Made-up tissue needs few samples and trees. Real sections get the real defaults."""
    if request.node.get_closest_marker("shared_data"):
        return
    monkeypatch.setattr(classifier, "_POOL_PIXELS", 4000)
    for kind, trees in (("membranes", (10, 10, 10)), ("synapses", (40,))):
        preset = PRESETS["haar", kind]
        learning = replace(
            preset.learning, trees_per_cascade=trees, n_positives=1500, n_negatives=3000
        )
        monkeypatch.setitem(PRESETS, ("haar", kind), replace(preset, learning=learning))
