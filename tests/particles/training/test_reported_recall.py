import pytest

from gpupick.particles.training.calibration import Fit
from tests.support import micrograph, train_on


def test_recall_of_few_labels_is_that_of_the_models_own_threshold(monkeypatch):
    fits, recall = [], Fit.recall.fget
    monkeypatch.setattr(Fit, "recall", property(lambda fit: fits.append(fit) or recall(fit)))
    faint = [micrograph(seed, snr=0.03) for seed in (0, 1)]
    model = train_on(faint, [one.particles.xy[:12] for one in faint])
    found = fits[-1].label_weight[fits[-1].probability >= model.threshold].sum()
    assert fits[-1].calibration == model.calibration
    assert model.training["held_out_recall"] == pytest.approx(found / fits[-1].total_label_weight)
    assert 0.3 < model.training["held_out_recall"] < 1
