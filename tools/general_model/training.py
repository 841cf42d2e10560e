"""Trains one network on one core, so that a seed gives one result on one kind of machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.network import ACTIVATION_ONE, GREY_GAIN, Network
from gpupick.general import weights
from gpupick.general.junk import Junk
from gpupick.general.particles import CENTRES, JUNK, SIZE
from tools.general_model import architecture, examples
from tools.general_model.architecture import Step, UNet

_BATCH, _WEIGHT_DECAY = 16, 0.05
_NOMINAL_LOG_SIZE = 0.42  # a particle is of the network's own size within a factor of 1.5
_CLEAR_CORRELATION = 0.4  # between the predicted and the true centres
_REPORTS = 20
# The junk network is small, so it spends most on what is most often masked.
_JUNK_WEIGHTS = torch.tensor([
    {Junk.FILM: 2, Junk.CRYSTALLINE: 0.3, Junk.FILAMENT: 0.3, Junk.DEFECT: 2}.get(kind, 1)
    for kind in Junk
])  # fmt: skip


def _cross_entropy(log_odds: Tensor, share: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(log_odds, share, reduction="none")


def _predicted(net: UNet, image: Tensor) -> list[Tensor]:
    # Without its own instructions, bfloat16 is three times as slow as float32.
    with torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported()):
        return net((image / ACTIVATION_ONE).contiguous(memory_format=torch.channels_last))


def _mirrored(planes: list[Tensor], rng: Generator) -> tuple[list[Tensor], bool]:
    """Apply one of the square's symmetries. Also return whether it swaps the axes."""
    axes, swaps = [axis for axis in (2, 3) if rng.random() < 0.5], rng.random() < 0.5
    return [(one.transpose(2, 3) if swaps else one).flip(axes).float() for one in planes], swaps


def _cropped(batch: list[Tensor], share: float, rng: Generator) -> list[Tensor]:
    """Cut the same random square from planes of any scale, as images come in all sizes."""
    n_cells = min(planes.shape[-1] for planes in batch)
    side = round(share * n_cells)
    top, left = rng.integers(n_cells - side + 1, size=2)
    scales = [planes.shape[-1] // n_cells for planes in batch]
    return [
        planes[..., n * top : n * (top + side), n * left : n * (left + side)]
        for planes, n in zip(batch, scales, strict=True)
    ]


def _presence(probability: Tensor, centres: Tensor, log_size: Tensor) -> Tensor:
    """Return how well the network finds particles of its own size in each image, from 0 to 1.

    Particles that are too faint to find count as absent, or mere noise would get the prior odds.
    """
    nominal = centres * torch.exp(-((log_size / _NOMINAL_LOG_SIZE) ** 6))
    share = nominal.sum((1, 2, 3)) / (centres.sum((1, 2, 3)) + 1)
    found, true = (one.flatten(1) - one.mean((1, 2, 3))[:, None] for one in (probability, centres))
    correlation = functional.cosine_similarity(found, true)
    return share * (correlation / _CLEAR_CORRELATION).clip(0, 1) ** 2


def particle_losses(net: UNet, batch: list[Tensor], rng: Generator) -> Tensor:
    *planes, inverted_share = batch
    share = rng.choice([0.4, 0.6, 1, 1, 1, 1])
    (grey, centres, log_size, junk), _ = _mirrored(_cropped(planes, share, rng), rng)
    # Particles of the wrong contrast are no particles.
    upright = torch.from_numpy(rng.random(len(grey)) > inverted_share.numpy()).float()[
        :, None, None, None
    ]
    cells, presence = _predicted(net, (grey - NEUTRAL_GREY) * GREY_GAIN * (2 * upright - 1))
    centres, log_size = (
        functional.pixel_unshuffle(one, 2) for one in (centres * upright / 255, log_size)
    )
    size_error = ((cells[:, SIZE, None] - log_size).abs() * centres).sum((1, 2, 3))
    is_present = _presence(cells[:, CENTRES].detach().sigmoid(), centres, log_size)
    losses = [
        _cross_entropy(cells[:, CENTRES], centres).mean(),
        0.1 * (size_error / (centres.sum((1, 2, 3)) + 100)).mean(),
        0.4 * (_cross_entropy(cells[:, JUNK], junk / 255) * upright).mean(),
        0.06 * _cross_entropy(presence[:, 0, 0, 0], is_present).mean(),
    ]
    return torch.stack(losses) * share


def junk_losses(net: UNet, batch: list[Tensor], rng: Generator) -> Tensor:
    batch, shares = (
        (batch[:3], [4 / 6, 5 / 6, 1]) if rng.random() < 0.7 else (batch[3:], [0.5, 1, 1])
    )
    share = rng.choice(shares)
    (features, junk, padding), swaps = _mirrored(_cropped(batch, share, rng), rng)
    (cells,) = _predicted(net, features[:, [0, 1, 3, 2, 5, 4]] if swaps else features)
    losses = _cross_entropy(cells[:, : len(Junk)], junk / 255) * (padding < 128)
    return losses.mean((0, 2, 3)) * _JUNK_WEIGHTS * junk.shape[-1] / 48


@dataclass(frozen=True)
class Stage:
    """One round of training, on scenes of its own."""

    example: Callable[[Generator], tuple[NDArray[np.generic], ...]]
    n_scenes: int
    n_batches: int
    learning_rate: float = 4e-3


@dataclass(frozen=True)
class TrainingPlan:
    steps: dict[str, Step]
    losses: Callable[[UNet, list[Tensor], Generator], Tensor]
    stages: tuple[Stage, ...]


PLANS = {
    "particles": TrainingPlan(
        architecture.PARTICLES,
        particle_losses,
        (
            Stage(examples.for_particles, 50_000, 34_000),
            Stage(examples.for_particles, 15_000, 10_000, learning_rate=1.2e-3),
        ),
    ),
    "junk": TrainingPlan(
        architecture.JUNK,
        junk_losses,
        (
            Stage(examples.for_junk, 13_000, 38_000),
            Stage(examples.for_hard_junk, 3_000, 5_000, learning_rate=8e-4),
        ),
    ),
}


def train(plan: TrainingPlan, stage: Stage, seed: int, start: Network | None) -> Network:
    torch.set_num_threads(1)
    rows = (stage.example(np.random.default_rng([seed, i])) for i in range(stage.n_scenes))
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    rng, net = np.random.default_rng(seed), UNet(plan.steps, columns[0].shape[1])
    if start:
        net.load(start)
    optimisers = [
        torch.optim.Muon(
            net.weights.values(), stage.learning_rate, _WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.Adam(net.biases.values(), stage.learning_rate, fused=True),
    ]
    began, recent = time.perf_counter(), []
    for done in range(stage.n_batches):
        for optimiser in optimisers:  # warm up, and then fall in a line
            rate = stage.learning_rate * min((done + 1) / 200, 1 - done / stage.n_batches)
            optimiser.param_groups[0]["lr"] = rate
        drawn = rng.integers(len(columns[0]), size=_BATCH)
        losses = plan.losses(net, [torch.from_numpy(column[drawn]) for column in columns], rng)
        net.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
        for optimiser in optimisers:
            optimiser.step()
        recent.append(losses.detach().numpy())
        if len(recent) == max(stage.n_batches // _REPORTS, 1):
            minutes = (time.perf_counter() - began) / 60
            print(
                f"{done + 1} batches, {minutes:.1f} min: {np.mean(recent, 0).round(4)}", flush=True
            )
            recent = []
    return net.in_fixed_point()


def make(name: str, seed: int, effort: float, out: Path, refine: bool) -> None:
    start, plan = time.perf_counter(), PLANS[name]
    network = weights.load(name) if refine else None
    for number, stage in list(enumerate(plan.stages))[-1 if refine else 0 :]:
        n_scenes, n_batches = (max(round(effort * n), 1) for n in (stage.n_scenes, stage.n_batches))
        stage = replace(stage, n_scenes=n_scenes, n_batches=n_batches)
        network = train(plan, stage, len(plan.stages) * seed + number, network)
    weights.save(network, name, out)
    print(f"Wrote {out / name}.npz in {(time.perf_counter() - start) / 60:.0f} min", flush=True)
