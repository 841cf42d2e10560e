"""The External job, and its picks in the hands of RELION's own programs."""

import subprocess
import sys
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import starfile
import tifffile
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from gpupick.cli import relion
from gpupick.formats import find_micrographs, read_labels, read_star, write_star
from tests import support
from tests.facility import helpers

MICS, JOB = "CtfFind/job003/micrographs_ctf.star", "External/job004/"
MOVIES = "MotionCorr/job002/Movies"
BOX_PX = 48


@pytest.fixture(autouse=True)
def relion_project(project):
    helpers.write_list(MICS, helpers.add_micrographs(range(3), MOVIES))
    Path(JOB).mkdir(parents=True)


def job(*labels, model=("--model", "model.npz")):
    """Run the job as RELION would, and return its markers."""
    try:
        relion.main(["--o", JOB, "--in_mics", MICS, *model, *map(str, labels), "--j", "1"])
    except SystemExit as end:
        assert end.code
    return markers()


def markers():
    return [path.name.removeprefix("RELION_JOB_") for path in Path(JOB).glob("RELION_JOB_*")]


def run_relion(command):
    done = subprocess.run(command.split(), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr


def extract(options, folder):
    Path(folder).mkdir(parents=True)
    run_relion(
        f"relion_preprocess --i {MICS} --extract --extract_size {BOX_PX} --part_dir {folder}/ "
        f"--part_star {folder}/particles.star {options}"
    )
    return starfile.read(f"{folder}/particles.star")


def test_relion_extracts_centred_particles_from_mrc_and_tiff():
    simulated = support.micrograph(2)
    support.save_micrograph(f"{MOVIES}/a.mrc", simulated.image)
    tifffile.imwrite(f"{MOVIES}/b.v2.tif", simulated.image)
    helpers.write_list(MICS, [f"{MOVIES}/a.mrc", f"{MOVIES}/b.v2.tif"])
    assert job("--border", "25px") == ["EXIT_SUCCESS"]
    extract(f"--coord_dir {JOB} --coord_suffix _autopick.star", "Extract/job005")

    stacks = sorted(Path("Extract/job005").rglob("*.mrcs"))
    from_mrc, from_tiff = map(mrcfile.read, stacks)
    assert len(from_mrc) > 30
    # RELION turns a TIFF upside down, and a box's centre is its row 24.
    assert_allclose(from_tiff[:, :0:-1], from_mrc[:, 1:], atol=1e-4)
    for stack in (from_mrc, from_tiff):
        smooth = gaussian_filter(stack, (0, 4, 4)).reshape(len(stack), -1)
        darkest = np.column_stack(np.unravel_index(smooth.argmin(axis=1), stack.shape[1:]))
        assert np.median(np.hypot(*(darkest - BOX_PX // 2).T)) < 4
        average = gaussian_filter(stack.mean(axis=0), 4)
        assert_allclose(np.unravel_index(average.argmin(), average.shape), BOX_PX // 2, atol=1)


def n_picks():
    return sum(int(row["picks"]) for row in helpers.table(JOB).values())


@pytest.mark.parametrize(
    "name",
    [
        "../mics/a.mrc",
        "Data/job001_old/a.mrc",
        "job001/a.mrc",
        "Data/job001.mrc",
        "./Data/../a.mrc",
    ],
)
def test_relion_3_1_extracts_every_pick_wherever_the_micrograph_lies(name, monkeypatch):
    Path("inner/Data").mkdir(parents=True)
    monkeypatch.chdir("inner")
    support.save_micrograph(name, support.micrograph(2).image)
    helpers.write_list(MICS, [name])
    assert job("--border", "25px", model=("--model", "../model.npz")) == ["EXIT_SUCCESS"]
    found = extract(f"--coord_dir {JOB} --coord_suffix _autopick.star", "Extract/job005")
    assert len(found["particles"]) == n_picks() > 30


def test_place_outside_the_job_is_taken_only_from_another_job(capsys):
    helpers.write_list(MICS, [f"../{Path.cwd().name}/mics/m0.mrc"])
    shared = Path("External", Path.cwd().name, "mics/m0_autopick.star")
    relion.main(["--o", "External/job001/", "--in_mics", MICS, "--model", "model.npz"])
    assert job("--relion_version", 3.1) == ["EXIT_SUCCESS"]
    assert "all jobs share" in capsys.readouterr().err
    assert shared.resolve().is_relative_to(Path(JOB).resolve())
    shared.unlink()
    shared.write_text("mine")
    assert job("--relion_version", 3.1) == ["EXIT_FAILURE"] and shared.read_text() == "mine"


def test_micrographs_that_only_relion_3_1_confuses_fail_only_its_job():
    (other,) = helpers.add_micrographs([0], "MotionCorr/job007/Movies")
    helpers.write_list(MICS, [f"{MOVIES}/m0.mrc", other])
    assert job("--relion_version", 3.1) == ["EXIT_FAILURE"]
    assert job("--relion_version", 4) == ["EXIT_SUCCESS"]


def test_refined_centres_are_those_of_relions_recentring():
    assert job("--border", "25px") == ["EXIT_SUCCESS"]
    # Movies have 2.5 Å a pixel, micrographs 5 and particles 15.
    blocks = extract(
        f"--coord_dir {JOB} --coord_suffix _autopick.star --scale 16", "Extract/job005"
    )
    particles, rng = blocks["particles"], np.random.default_rng(3)
    assert blocks["optics"]["rlnImagePixelSize"].tolist() == [15]
    for column in ("rlnOriginXAngst", "rlnOriginYAngst"):
        particles[column] = rng.uniform(-40, 40, len(particles))
    for column in ("rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi"):
        particles[column] = rng.uniform(0, 180, len(particles))
    text = {name: table.astype(str).to_dict("list") for name, table in blocks.items()}
    write_star("refined.star", text)

    again = extract("--reextract_data_star refined.star --recenter", "Extract/job006")["particles"]
    theirs = again[["rlnCoordinateX", "rlnCoordinateY"]].to_numpy()
    rest_px = again[["rlnOriginXAngst", "rlnOriginYAngst"]].to_numpy() / 5
    ours = read_labels("refined.star", find_micrographs(MICS).micrographs).picks.values()
    ours = np.concatenate([picks.xy for picks in ours])
    assert abs(theirs - particles[["rlnCoordinateX", "rlnCoordinateY"]].to_numpy()).max() > 5
    assert_allclose(ours, theirs - rest_px, atol=1e-3)
    assert_allclose(ours, theirs, atol=0.501)


def test_relions_pipeliner_runs_the_job_and_takes_its_node():
    settings = dict.fromkeys(["in_mov", "in_part", "in_coords", "in_3dref", "in_mask"], "")
    settings |= {f"param{i}_{part}": "" for i in range(1, 11) for part in ("label", "value")}
    settings |= {"param1_label": "model", "param1_value": "model.npz", "in_mic": MICS}
    settings |= {"fn_exe": "./gpupick-relion", "nr_threads": "1", "do_queue": "No"}
    settings |= dict.fromkeys(["queuename", "qsub", "qsubscript", "other_args"], "")
    rows = "".join(f'{name} "{value}"\n' for name, value in settings.items())
    Path("job.star").write_text(
        "data_job\n_rlnJobType 99\n_rlnJobIsContinue 0\n\ndata_joboptions_values\nloop_\n"
        f"_rlnJobOptionVariable\n_rlnJobOptionValue\n{rows}min_dedicated 1\n"
    )
    launcher = f'PYTHONPATH="{helpers.ROOT}" exec "{sys.executable}" -m gpupick.cli.relion "$@"'
    Path("gpupick-relion").write_text(f"#!/bin/sh\n{launcher}\n")
    Path("gpupick-relion").chmod(0o755)
    Path("default_pipeline.star").write_text("data_pipeline_general\n_rlnPipeLineJobCounter 1\n")
    run_relion("relion_pipeliner --addJobFromStar job.star")
    run_relion("relion_pipeliner --RunJobs External/job001/ --schedule test --sec_wait_after 0")
    pipeline = read_star("default_pipeline.star")
    assert pipeline["pipeline_processes"]["rlnPipeLineProcessStatus"] == ["2"]  # succeeded
    node = "External/job001/coords_suffix_autopick.star"
    assert pipeline["pipeline_output_edges"]["rlnPipeLineEdgeToNode"] == [node]
    assert Path(node).read_text() == f"{MICS}\n"
    assert len(helpers.coordinate_files("External/job001")) == 3


@pytest.mark.parametrize(
    ("pipeline", "labels", "label"),
    [
        ("_rlnPipeLineNodeTypeLabel\nMicrographsData.star.relion.ctf", (), "MicrographsCoords"),
        ("_rlnPipeLineNodeTypeLabel\nMicrographGroupMetadata.star", (), "MicrographCoordsGroup"),
        ("_rlnPipeLineNodeType\n1", ("--relion_version", 4), "MicrographsCoords"),
    ],
)
def test_later_versions_get_the_list_as_their_node(pipeline, labels, label):
    Path("default_pipeline.star").write_text(pipeline)
    assert job(*labels, "--pipeline_control", JOB) == ["EXIT_SUCCESS"]
    node = starfile.read(f"{JOB}RELION_OUTPUT_NODES.star", always_dict=True)["output_nodes"]
    assert node["rlnPipeLineNodeName"].tolist() == [f"{JOB}autopick.star"]
    assert node["rlnPipeLineNodeTypeLabel"].tolist() == [f"{label}.star.relion.autopick"]
    listed = starfile.read(f"{JOB}autopick.star").to_numpy().tolist()
    assert listed[1] == [f"{MOVIES}/m1.mrc", f"{JOB}Movies/m1_autopick.star"]


def test_some_failures_are_a_warning_and_all_a_failure(capsys):
    Path(MOVIES, "m1.mrc").write_text("rubbish")
    assert job() == ["EXIT_SUCCESS"]
    assert "Warning: 1 of 3 micrographs failed" in capsys.readouterr().err
    helpers.write_list(MICS, [f"{MOVIES}/m1.mrc"])
    assert job() == ["EXIT_FAILURE"]


@pytest.mark.parametrize("labels", [("--diameter", 150), ("--typo", 1), ("--model", "gone")])
def test_wrong_call_leaves_the_failure_marker(labels, capsys):
    assert job(*labels, model=()) == ["EXIT_FAILURE"]
    assert "Error: " in capsys.readouterr().err


def test_request_to_abort_is_answered_and_the_job_can_go_on(launch):
    helpers.write_list(MICS, helpers.add_micrographs(range(300), MOVIES))
    call = ("--o", JOB, "--in_mics", MICS, "--model", "model.npz", "--overlay", "Yes", "--j", 1)
    process = launch(*call, "--backend", "cpu", module="gpupick.cli.relion")
    helpers.wait_for(lambda: helpers.n_written(JOB), process)
    Path(JOB, "RELION_JOB_ABORT_NOW").touch()
    helpers.finish(process)
    assert markers() == ["EXIT_ABORTED"] and len(helpers.coordinate_files(JOB)) < 300
    assert job() == ["EXIT_SUCCESS"] and len(helpers.coordinate_files(JOB)) == 300


@pytest.mark.parametrize("option", ["--in_coords", "--in_parts"])
def test_labels_train_once_and_a_scheme_picks_only_what_is_new(option, trainings, scanned):
    simulated, name = support.micrograph(0), f"{MOVIES}/labelled.mrc"
    support.save_micrograph(name, simulated.image)
    x, y = simulated.particles.xy.T.astype(str).tolist()
    columns = {"rlnCoordinateX": x, "rlnCoordinateY": y}
    if option == "--in_parts":
        labels = "Select/job009/particles.star"
        write_star(labels, {"particles": columns | {"rlnMicrographName": [name] * len(x)}})
    else:
        labels = "ManualPick/job009/coords_suffix_manualpick.star"
        write_star("ManualPick/job009/Movies/labelled_manualpick.star", {"": columns})
        Path(labels).write_text(MICS)
    for names in ([name], [name, f"{MOVIES}/m0.mrc"]):
        helpers.write_list(MICS, names)
        assert job(option, labels, "--diameter", "150A", model=()) == ["EXIT_SUCCESS"]
    assert len(trainings) == 1 and scanned == ["labelled.mrc", "m0.mrc"]
    picks, _ = read_labels(JOB, find_micrographs(MICS).micrographs).picks.values()
    assert support.f1(picks, simulated) > 0.9


def test_broken_micrograph_with_labels_does_not_end_the_training(trainings):
    for i in range(2):
        support.save_labels(Path(f"labels/m{i}.star"), support.micrograph(i).particles.xy)
    support.save_micrograph(f"{MOVIES}/m0.mrc", support.micrograph(0).image)
    Path(MOVIES, "m1.mrc").write_text("rubbish")
    assert job("--in_coords", "labels", "--diameter", "150A", model=()) == ["EXIT_SUCCESS"]
    assert len(helpers.coordinate_files(JOB)) == 2


@pytest.mark.parametrize("labels", [(), ("--in_coords", "labels")])
def test_scheme_goes_on_while_training_waits_for_micrographs(labels, capsys, trainings):
    support.save_labels(Path("labels/m0.star"), [(50, 60)])
    assert job(*labels, "--diameter", "150A", "--train_after", 8, model=()) == ["EXIT_SUCCESS"]
    assert "nothing is picked yet" in capsys.readouterr().err
    assert not trainings and helpers.coordinate_files(JOB) == {}
