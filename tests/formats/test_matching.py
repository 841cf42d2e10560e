import pytest

from gpupick.errors import InputError
from gpupick.formats import find_micrographs, read_labels


@pytest.fixture
def matched(put):
    """Return {micrograph: its label file} and the unmatched files."""

    def matched(images, label_files):
        for number, name in enumerate(label_files):
            put(f"labels/{name}", f"{number} 0 0 0\n")
        found = find_micrographs([f"in/{image}" for image in images]).micrographs
        labels = read_labels("labels", found)
        pairs = {m.listed_name[3:]: label_files[int(p.xy[0, 0])] for m, p in labels.picks.items()}
        return pairs, [name.removeprefix("labels/") for name in labels.unmatched]

    return matched


@pytest.mark.parametrize(
    ("image", "label_file"),
    [
        ("a.008.1.mrc", "a.008.1.box"),
        ("a.mrc.gz", "a.mrc.box"),
        ("a_1.mrc", "a_1_manualpick.box"),
        ("a_1.mrc", "a_1.mrc_topaz_picks.box"),
        ("grid_1_2.mrc", "Grid 1.2.box"),
        ("a_1_DW.mrc", "a_1.box"),
        ("012345678901234567890_a_1_patch_aligned_doseweighted.mrc", "a_1.box"),
        ("a_1_DW.mrc", "a_1_DW_patch_aligned_doseweighted.box"),
        ("a_1_DW.mrc", "012345678901234567890_987654321098765432_a_1_DW_rigid_aligned_picks.box"),
        ("a_1_DW_patch_aligned_doseweighted.mrc", "a_1_DW.box"),
        ("thin_ice.mrc", "thin_ice.box"),
        ("carbon/a.mrc", "carbon/a.box"),
    ],
)
def test_labels_find_their_micrograph_under_a_changed_name(matched, image, label_file):
    assert matched([image, "a_10.mrc"], [label_file]) == ({image: label_file}, [])


def test_a_number_is_never_taken_for_a_suffix(matched):
    files = ["a_1.2.box", "a_10.box", "a_1_2.box"]
    assert matched(["a_1.mrc", "a.mrc"], files) == ({}, files)


def test_the_exact_name_wins(matched):
    pairs = {"a.mrc": "a.box", "a_top.mrc": "a_top_autopick.box", "b.1.mrc": "b.1.box"}
    others = ["a_side.box", "b_1.box"]
    assert matched(list(pairs), [*pairs.values(), *others]) == (pairs, others)


def test_equal_names_are_told_apart_by_their_folders(matched):
    pairs = {"a.mrc": "a.box", "x/Data/a.mrc": "x/Data/a.box", "y/Data/a.mrc": "y/Data/a.box"}
    assert matched(list(pairs), [*pairs.values(), "z/Data/a.box"]) == (pairs, ["z/Data/a.box"])


def test_labels_that_fit_two_micrographs_are_refused(matched):
    with pytest.raises(InputError, match=r"a\.box: fits both in/x/a\.mrc and in/y/a\.mrc"):
        matched(["x/a.mrc", "y/a.mrc"], ["a.box"])


def test_two_label_files_for_one_micrograph_are_refused(matched):
    with pytest.raises(InputError, match=r"both .*a_autopick\.box and .*a_manualpick\.box"):
        matched(["a.mrc"], ["a_autopick.box", "a_manualpick.box"])


@pytest.mark.parametrize(
    "name", ["{}_junk.box", "{}_Negatives.box", "{}_ice_manualpick.box", "bad/{}.box"]
)
def test_files_of_non_particles_are_negatives_only(put, micrographs, name):
    found = micrographs("a.mrc", "b.mrc")
    put("labels/" + name.format("a"), "1 1 0 0\n")
    with pytest.raises(InputError, match="holds no particles"):
        read_labels("labels", found)
    put("labels/" + name.format("b"), "2 2 0 0\n")
    put("labels/b_picks.box", "3 3 0 0\n")
    particles, negatives = (read_labels("labels", found, negatives=n) for n in (False, True))
    assert {m.name: p.xy[0, 0] for m, p in particles.picks.items()} == {"b": 3}
    assert particles.notes[0].startswith("2 files") and "b_picks.box" in negatives.notes[0]
    assert {m.name: p.xy[0, 0] for m, p in negatives.picks.items()} == {"a": 1, "b": 2}


def test_one_file_for_one_micrograph_needs_no_common_name_but_is_noted(put, micrographs):
    path = put("clicks.box", "1 2 0 0\n")
    labels = read_labels(path, micrographs("a.mrc"))
    assert len(labels.picks) == 1 and "names differ" in labels.notes[0]
    assert read_labels(path, micrographs("a.mrc", "b.mrc")).unmatched == [str(path)]
