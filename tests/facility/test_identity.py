"""No pick is lost or listed twice, whatever happens to the files between calls."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpupick.facility.job import ComputeOptions, Job
from gpupick.facility.run import Shard, pick_all
from gpupick.formats import find_micrographs, read_labels
from gpupick.formats.store.entries import Entry
from tests import support
from tests.facility import helpers
from tests.facility.helpers import coordinate_files, table

pytestmark = pytest.mark.usefixtures("project")


def pick(*inputs):
    result = support.run(
        "pick", *inputs, "--model", "model.npz", "--backend", "cpu", "--out", "out"
    )
    assert result.exit_code == 0, result.output
    return result


def save(path, seed):
    support.save_micrograph(Path(path), helpers.small_image(seed))


def test_calls_that_start_together_keep_equal_names_apart(launch):
    save("grid1/m.mrc", 0), save("grid2/m.mrc", 1)
    calls = [("pick", f"grid{i}/m.mrc", "--model", "model.npz", "--out", "out") for i in (1, 2)]
    for process in [launch(*call, "--backend", "cpu") for call in calls]:
        assert helpers.finish(process)[0] == 0
    assert len(set(coordinate_files("out").values())) == 2


def test_name_of_an_archived_micrograph_is_not_given_to_another():
    save("grid1/m.mrc", 0), save("grid2/m.mrc", 1)
    pick("grid1")
    first = coordinate_files("out")
    shutil.move("grid1", "archive")
    warning = pick("grid2").stderr
    assert f"the picks named m belong to another micrograph, {Path.cwd()}/grid1/m.mrc" in warning
    assert f"saved as out{Path.cwd()}/grid2/m.mrc*" in warning
    assert first.items() < coordinate_files("out").items()
    assert sorted(table()) == ["grid1/m.mrc", "grid2/m.mrc"]


def test_deleted_micrograph_leaves_the_list_and_keeps_its_picks():
    pick("mics")
    Path("mics/m1.mrc").unlink()
    pick("mics")
    assert sorted(table()) == ["mics/m0.mrc", "mics/m2.mrc"]
    assert Path("out/m1_autopick.star").exists()


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_project_that_is_moved_or_copied_lists_each_micrograph_once(carry, monkeypatch):
    shutil.copytree("mics", "old/mics"), shutil.copy("model.npz", "old")
    with monkeypatch.context() as patch:
        patch.chdir("old")
        pick("mics")
        before = coordinate_files("out")
    carry("old", "new")
    monkeypatch.chdir("new")
    pick("mics")
    assert coordinate_files("out") == before and len(table()) == 3


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("worse", "better"),
    [("a.mrc", "a_DW.mrc"), ("a_noDW.mrc", "a.mrc"), ("a.mrcs", "a.mrc")],
)
def test_only_the_better_copy_is_listed_whichever_comes_first(worse, better, order):
    for seed, name in list(enumerate((worse, better)))[::order]:
        save(f"live/{name}", seed)
        pick(f"live/{name}")
    assert list(table()) == [f"live/{better}"]
    expected = helpers.undisturbed()["m1_autopick.star"]
    assert coordinate_files("out") == {f"{Path(better).stem}_autopick.star": expected}


def test_better_copy_replaces_one_that_was_renamed_since():
    pick("mics")
    Path("mics/m0.mrc").rename("mics/final.mrc")
    save("mics/final_DW.mrc", 5)
    pick("mics")
    assert coordinate_files("out") == helpers.undisturbed()


def test_better_copy_that_is_broken_costs_no_picks():
    pick("mics")
    before = coordinate_files("out")
    Path("mics/m0_DW.mrc").write_text("rubbish")
    assert helpers.pick().exit_code == 1
    assert coordinate_files("out") == before


def test_included_copies_both_stay_even_in_shards():
    save("mics/m0_DW.mrc", 5)
    for shard in range(5):
        pick("mics", "--include", "m0.mrc", "--shard", f"{shard}/5")
    pick("mics/m1.mrc")
    assert len(coordinate_files("out")) == 4


def test_link_to_a_given_micrograph_is_skipped_and_a_copy_is_named():
    Path("mics/best.mrc").symlink_to("m1.mrc")
    Path("alias").symlink_to("mics")
    result = pick("mics", "alias")
    assert "5 link to another" in result.stdout and "twice" not in result.stderr
    assert sorted(table()) == [f"mics/m{i}.mrc" for i in range(3)]
    shutil.copy("mics/m0.mrc", "mics/z.mrc")
    assert "is a copy of" in pick("mics", "alias").stderr
    assert len(find_micrographs("mics", ["best.mrc"]).micrographs) == 5


@pytest.mark.parametrize("is_broken", [False, True])
def test_picks_survive_a_folder_that_is_refilled_under_the_same_names(is_broken):
    pick("mics")
    first = coordinate_files("out")
    Path("mics").rename("archive")
    save("mics/m0.mrc", 7), save("mics/m1.mrc", 8), save("mics/m2.mrc", 9)
    if is_broken:
        Path("mics/m1.mrc").write_text("rubbish")
    assert "out/earlier_picks" in helpers.pick().stderr
    assert coordinate_files("out")["m0_autopick.star"] != first["m0_autopick.star"]
    (folder,) = Path("out/earlier_picks").iterdir()
    earlier = read_labels(folder, find_micrographs("archive").micrographs).picks
    assert [micrograph.name for micrograph in earlier] == ["m0", "m1", "m2"]
    assert (folder / "m1.star").read_bytes() == first["m1_autopick.star"]


def test_new_permissions_are_nothing_to_do():
    pick("mics")
    Path("mics/m0.mrc").chmod(0o400)
    assert "3 up to date" in pick("mics").stdout


def test_one_more_file_reads_nothing_of_the_others_even_if_all_are_links_to_it(monkeypatch):
    monkeypatch.setattr("gpupick.formats.store._ALWAYS_CHECKED", 0)
    monkeypatch.setattr("gpupick.formats.store.journal._MOST_SHARING", 2)
    n_parsed, parse = [], Entry.of_json
    monkeypatch.setattr(Entry, "of_json", lambda values: n_parsed.append(1) or parse(values))
    costs = []
    for batch, count in (("a", 40), ("b", 1), ("c", 160), ("d", 1)):
        Path(batch).mkdir()
        for i in range(count):
            Path(batch, f"{batch}{i}.mrc").hardlink_to("mics/m0.mrc")
        n_parsed.clear()
        pick(batch)
        costs.append(len(n_parsed) / count)
    assert costs[3] == costs[1] and costs[2] < 2 * costs[1]
    assert len(coordinate_files("out")) == len(table()) == 202


def test_shards_list_everything_where_flock_holds_nothing(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    helpers.add_micrographs(range(3, 21))
    job = Job(Path("out"), {"model": "model.npz"}, compute=ComputeOptions("cpu", 1))
    listed = find_micrographs("mics").micrographs
    with ThreadPoolExecutor(7) as pool:
        list(pool.map(lambda i: pick_all(job, listed, Shard(i, 7)), range(7)))
    assert coordinate_files("out") == helpers.undisturbed()
