import gemmi
import pytest

from gpupick.errors import InputError
from gpupick.formats import read_star, write_star

NAMES = ["0001", "a b.mrc", "a#b", "#a", "it's", 'a "b" c', "data_1/a.mrc", "_a", "größe", "$a", ""]


def test_any_name_stays_text_for_us_and_for_a_strict_parser(tmp_path):
    blocks = {"optics": {"rlnVoltage": ["300.0"]}, "empty": {"a": []}, "list": {"name": NAMES}}
    write_star(tmp_path / "a.star", blocks)
    assert read_star(tmp_path / "a.star") == blocks
    strict = gemmi.cif.read_file(str(tmp_path / "a.star"))["list"].find_values("_name")
    assert [gemmi.cif.as_string(value) for value in strict] == NAMES


@pytest.mark.parametrize("name", ["data_1/a.mrc", "save_a.mrc", "_a.mrc", "größe.mrc", "a#'b.mrc"])
@pytest.mark.parametrize(("tag", "value"), [("", ""), ("_b #2\n", " 1")])
def test_names_that_relion_leaves_unquoted_are_read(put, name, tag, value):
    path = put("a.star", f"data_\nloop_\n_a #1\n{tag}{name}{value}\n{name}{value} # note\n")
    assert read_star(path)[""]["a"] == [name, name]


def test_pairs_are_a_table_of_one_row(put):
    path = put("a.star", "data_general\n_a 1\n_b 'x y'\n")
    assert read_star(path) == {"general": {"a": ["1"], "b": ["x y"]}}


def test_a_long_table_keeps_every_row(tmp_path):
    blocks = {"": {"a": [str(n) for n in range(10_001)]}}
    write_star(tmp_path / "a.star", blocks)
    assert read_star(tmp_path / "a.star") == blocks


def test_a_half_written_row_is_refused_with_its_line(put):
    with pytest.raises(InputError, match=r"a\.star, line 6: has 1 values where 2"):
        read_star(put("a.star", "data_\nloop_\n_a\n_b\n1 2\n3"))


def test_a_name_with_a_line_break_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="line break"):
        write_star(tmp_path / "a.star", {"": {"name": ["a\nb"]}})
    assert list(tmp_path.iterdir()) == []
