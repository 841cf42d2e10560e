"""Whole trainings, from files to a model."""

import pytest

import gpupick
from benchmarks.speed.commands import in_new_process, picks_in
from benchmarks.speed.workloads import linked
from gpupick.formats import Micrograph, write_picks


def picks_well(workload, least_f1=0.9):
    def check(model):
        picks = gpupick.Picker(model).pick(workload.unseen_image(), workload.pixel_size_angstrom)
        assert workload.f1(picks) > least_f1

    return check


@pytest.mark.parametrize("name", ["paper", "round", "elongated"])
def test_training(timed, work, backend, name):
    check = picks_well(work[name], 0.6 if name == "paper" else 0.9)
    work[name].training_files()
    timed(f"train {name}/{backend.name}", lambda: work[name].train(backend), check, rounds=2)


def test_a_tenth_of_the_labels(timed, work, backend, tmp_path):
    workload = work["round"]
    for path in workload.training_files():
        tenth = picks_in(workload.labels / f"{path.stem}.star")[::10]
        write_picks(tmp_path / f"{path.stem}.star", tenth, Micrograph(path, "", ""))
    name = f"train round, a tenth of the labels/{backend.name}"
    timed(
        name, lambda: workload.train(backend, labels=tmp_path), picks_well(workload, 0.8), rounds=1
    )


def test_training_on_faint_particles(timed, first_headline, backend):
    name, workload = first_headline
    workload.training_files()
    check = picks_well(workload, 0.6)
    timed(f"train {name}/{backend.name}", lambda: workload.train(backend), check, rounds=2)


def test_a_million_labels(benchmark, work, tiny, tmp_path):
    workload, count = work["round"], 30 if tiny else 8000
    path, picks = workload.training_files()[0], picks_in(workload.labels / "s0.star")
    quarters = [workload.folder / f"quarter{i}.star" for i in range(4)]
    for i, quarter in enumerate(quarters):
        write_picks(quarter, picks[i::4], Micrograph(path, "", ""))
    files = linked(workload.folder / "many", [(f"m{i}.mrc", path) for i in range(count)])
    label_links = [(f"m{i}.star", quarters[i % 4]) for i in range(count)]
    labels = linked(workload.folder / "many_labels", label_links)
    options = ("--diameter", "150A", "--backend", "cpu", "--out", tmp_path / "model.npz")
    peak_mb = benchmark.pedantic(
        lambda: in_new_process("train", files, "--labels", labels, *options)
    )
    picks_well(workload)(gpupick.Model.load(tmp_path / "model.npz"))
    benchmark.extra_info.update(name="train on a million labels/cpu", items=1, peak_mb=peak_mb)
