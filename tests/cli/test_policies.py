"""What holds for every command: no input is dropped, and no file of the user's is replaced."""

from pathlib import Path

import pytest

from gpupick.cli import relion
from tests.support import micrograph, run, save_labels, save_micrograph

PICK = "pick mics --model m.npz --out o"
EVALUATE = "evaluate labels --labels labels --micrographs mics --diameter 150A"
TRAIN = "train mics --diameter 150A --out o"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, small_model):
    monkeypatch.chdir(tmp_path)
    save_micrograph("mics/m0.mrc", micrograph(0).image)
    save_labels(Path("labels/m0.star"), micrograph(0).particles.xy)
    small_model.save("m.npz")


@pytest.mark.parametrize(
    ("call", "option"),
    [
        (f"{PICK} --seed 1", "--seed"),
        (f"{PICK} --train-after 3", "--train-after"),
        (f"{PICK} --worker-wait 5", "--worker-wait"),
        (f"{PICK} --model=m.npz", "--model"),
        (f"{PICK} --exclude m.npz --exclude m.npz", "--exclude"),
        ("watch mics --model m.npz --out o --idle-exit 1 --seed 1", "--seed"),
        (f"{PICK} --labels labels", "--labels"),
        ("pick mics --out o --flip-y", "--flip-y"),
        ("pick mics --out o --binning 2", "--binning"),
        ("convert labels --out o --box-size 40", "--box-size"),
        ("convert labels --out o --include *_PS.mrc", "--include"),
        ("sections detect mics --tile 256 --out o", "--tile"),
        (f"{TRAIN} --flip-y", "--flip-y"),
        (f"{TRAIN} --binning 2", "--binning"),
        (f"{TRAIN} --preset paper --trees 9", "--trees"),
        (f"{TRAIN} --map a.mrc --map b.mrc", "--map"),
        ("extract mics --picks labels --picks more --box 48 --out o", "--picks"),
        (f"{EVALUATE} --seed 1", "--seed"),
        (f"{EVALUATE} --preset paper", "--preset"),
        (f"{EVALUATE} --contrast bright", "--contrast"),
        (f"{EVALUATE} --backend cuda", "--backend"),
        (f"{EVALUATE} --labels more", "--labels"),
        ("sections detect mics --backend cuda --out o", "--backend"),
        ("sections evaluate r --images mics --membranes masks --reach 3", "--reach"),
        ("sections detect mics --model a --model b --out o", "--model"),
    ],
)
def test_option_that_would_be_dropped_is_refused(call, option):
    result = run(*call.split())
    assert result.exit_code == 2 and f"Error: {option} " in result.stderr
    assert not Path("o").exists()


@pytest.mark.parametrize("labels", ["--in_mics more.star", "--defocus 2", "--train_after 8"])
def test_relion_label_that_would_be_dropped_is_refused(labels, capsys):
    with pytest.raises(SystemExit, match="2"):
        relion.main(f"--o o --in_mics mics --model m.npz {labels}".split())
    assert f"Error: {labels.split()[0]} ".replace("_", "-") in capsys.readouterr().err.replace(
        "_", "-"
    )


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("inspect m.npz", "m_features.png"),
        ("inspect m.npz --out a.png", "a.png"),
        (f"{EVALUATE} --out e", "e/curve.csv"),
        (f"{EVALUATE} --out e", "e/m0_overlay.png"),
        ("convert labels --out c", "c/m0_autopick.star"),
        ("convert labels --out c.txt", "c.txt"),
        ("report o", "o/report.html"),
        ("pick mics --model m.npz --format cs --out c", "c/autopick.cs"),
        ("train mics --diameter 150A --labels labels --trees 2 --features 20 --out t.npz", "t.npz"),
    ],
)
def test_own_output_is_replaced_and_a_users_file_is_kept(call, name):
    run(*PICK.split())
    assert [run(*call.split()).exit_code for _ in range(2)] == [0, 0]
    Path(name).write_text("mine")
    result = run(*call.split())
    assert result.exit_code == 1 and f"{name}: gpupick did not write" in result.stderr
    assert Path(name).read_text() == "mine"
