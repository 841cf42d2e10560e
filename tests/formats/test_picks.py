from dataclasses import replace

import numpy as np

from gpupick.formats.picks import CLASS_NUMBER, Picks, flipped

CLASSIFIED = Picks.at([[1, 2], [30, 4], [5, 600.25]]).with_columns({CLASS_NUMBER: [7, 8, 9]})


def test_further_columns_follow_their_rows():
    moved = flipped(replace(CLASSIFIED, score=np.zeros(3)), 700)[np.array([2, 0])]
    assert moved.column(CLASS_NUMBER).tolist() == [9, 7]
    assert moved.with_columns({"rlnHelicalTubeID": 4}).table()["rlnHelicalTubeID"].tolist() == [
        4,
        4,
    ]


def test_joined_picks_have_zeros_where_a_part_lacks_a_column():
    joined = Picks.joined([Picks.at([[0, 9]]), CLASSIFIED])
    assert joined.column(CLASS_NUMBER).tolist() == [0, 7, 8, 9]
    assert joined.column(CLASS_NUMBER).dtype.kind == "i"
    assert joined.xy[:, 1].tolist() == [9, 2, 4, 600.25]
    assert Picks.joined([]).xy.shape == (0, 2)


def test_picks_print_as_a_short_table():
    assert repr(CLASSIFIED[1:]).splitlines() == [
        "2 picks",
        "   x      y  score  rlnClassNumber",
        "30.0    4.0  1.000               8",
        " 5.0  600.2  1.000               9",
    ]
    assert repr(Picks.at([])) == "0 picks"
    assert len(repr(Picks.at(np.zeros((5000, 2)))).splitlines()) == 8
