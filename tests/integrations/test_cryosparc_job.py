"""`gpupick cryosparc` through cryosparc-tools' own client. Only its server is made up."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from cryosparc.dataset import Dataset
from cryosparc.errors import APIError
from cryosparc.models.job import Job
from cryosparc.models.job_spec import Input, Inputs, JobSpec, Output, Outputs

from gpupick.formats import Picks, read_star
from tests import support
from tests.filaments import specimens

UIDS = [2**63 + 11, 12, 13, 14]
SHAPE_YX = support.SPECIMEN.shape_yx
PARTICLE_FIELDS = [
    ("location/micrograph_uid", "u8"),
    ("location/exp_group_id", "u4"),
    ("location/micrograph_path", "O"),
    ("location/micrograph_shape", "u4", (2,)),
    ("location/center_x_frac", "f4"),
    ("location/center_y_frac", "f4"),
    *((f"pick_stats/{name}", "f4") for name in ("ncc_score", "power", "angle_rad")),
]


class Jobs:
    """The server's part of the calls that the client makes, with the names of its api.pyi."""

    def __init__(self, folder):
        self.folder, self.jobs, self.data, self.events, self.sources = folder, {}, {}, [], {}
        self.error = None

    def add(self, uid, kind="curate", **outputs):
        spec = JobSpec.model_construct(type=kind, inputs=Inputs({}), outputs=Outputs({}))
        self.jobs[uid] = Job.model_construct(uid=uid, project_uid="P1", spec=spec)
        for name, (data_type, self.data[uid, name]) in outputs.items():
            spec.outputs.root[name] = Output(type=data_type, title=name)
        return self.jobs[uid]

    def find_one(self, project, uid):
        if uid not in self.jobs:
            request = httpx.Request("GET", f"http://mock.invalid/{uid}")
            raise APIError("no such job", res=httpx.Response(404, request=request))
        return self.jobs[uid]

    def create(self, project, workspace, *, type, title, description):
        (self.folder / "J99").mkdir()
        return self.add("J99", type)

    def get_directory(self, project, uid):
        return str(self.folder / uid)

    def add_external_input(self, project, uid, name, spec):
        self.jobs[uid].spec.inputs.root[name] = Input(type=spec.type, title=name)
        return self.jobs[uid]

    def add_external_output(self, project, uid, name, spec):
        assert spec.passthrough in (None, *self.sources)
        self.jobs[uid].spec.outputs.root[name] = Output(type=spec.type, title=name)
        return self.jobs[uid]

    def connect(self, project, uid, name, *, source_job_uid, source_output_name):
        self.sources[name] = source_job_uid, source_output_name
        return self.jobs[uid]

    def load_input(self, project, uid, name, *, slots):
        return self.data[self.sources[name]].copy()

    def get_output_fields(self, project, uid, name, dtype_params):
        return PARTICLE_FIELDS

    def save_output(self, project, uid, name, dataset, *, version):
        assert self.jobs[uid].status == "running" and name in self.jobs[uid].spec.outputs.root
        self.data[uid, name] = Dataset.from_iterator(dataset.stream())
        return self.jobs[uid]

    def add_event_log(self, project, uid, text, *, type):
        self.events.append(text)
        return SimpleNamespace(id=str(len(self.events)))

    def mark_running(self, project, uid, *, status):
        self.jobs[uid].status = status
        return self.jobs[uid]

    def mark_completed(self, project, uid):
        return self.mark_running(project, uid, status="completed")

    def mark_failed(self, project, uid, *, error):
        self.error = error
        return self.mark_running(project, uid, status="failed")


def exposures(images, folder):
    paths = [f"J2/motioncorrected/{uid:021d}_a b.mrc" for uid in UIDS[: len(images)]]
    for path, image in zip(paths, images, strict=True):
        support.save_micrograph(folder / path, image)
    columns = {"micrograph_blob/psize_A": 5.0, "ctf/df1_A": 15000.0, "ctf/df2_A": 15000.0}
    fields = {name: np.full(len(paths), value, "f4") for name, value in columns.items()}
    uids = np.array(UIDS[: len(images)], "u8")
    return "exposure", Dataset({"uid": uids, "micrograph_blob/path": paths} | fields)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """J3 holds three good exposures and an empty one. The project is not the current folder."""
    monkeypatch.chdir(tmp_path)
    jobs, folder = Jobs(tmp_path / "CS-project"), tmp_path / "CS-project"
    images = [support.micrograph(seed, count=45 * (seed < 3)).image for seed in range(4)]
    accepted = exposures(images, folder)
    jobs.add(
        "J3", exposures_rejected=("exposure", accepted[1].slice(0, 0)), exposures_accepted=accepted
    )
    api = SimpleNamespace(
        jobs=jobs,
        users=SimpleNamespace(me=lambda: "user"),
        config=SimpleNamespace(get_version=lambda: ""),
        projects=SimpleNamespace(find_one=lambda uid: None, get_directory=lambda uid: str(folder)),
    )
    session = SimpleNamespace(token=SimpleNamespace(access_token="token"))
    sessions = SimpleNamespace(find=lambda url, email: session)
    monkeypatch.setattr("cryosparc.tools.APIClient", lambda *_, **__: api)
    monkeypatch.setattr("cryosparc.tools.InstanceAuthSessions.load", lambda: sessions)
    return jobs


def call(job="J3", *more):
    return support.run("cryosparc", "P1", "W1", job, "--url", "http://mock.invalid", *more)


def assert_good_picks(particles):
    assert set(particles["location/micrograph_uid"].tolist()) == set(UIDS[:3])
    assert len(set(particles["uid"])) == len(particles)
    for seed, uid in enumerate(UIDS[:3]):
        own = particles.mask(particles["location/micrograph_uid"] == np.uint64(uid))
        xy = np.c_[own["location/center_x_frac"], own["location/center_y_frac"]] * SHAPE_YX[::-1]
        assert own["location/micrograph_path"][0].endswith(f"{uid}_a b.mrc")
        assert support.f1(Picks.at(xy), support.micrograph(seed)) > 0.9


def test_exposures_give_particles_and_the_empty_one_is_rejected(server):
    result = call()
    assert result.exit_code == 0 and server.jobs["J99"].status == "completed", result.output
    assert_good_picks(server.data["J99", "particles"])
    assert server.data["J99", "exposures_accepted"]["uid"].tolist() == UIDS[:3]
    assert server.data["J99", "exposures_rejected"]["uid"].tolist() == UIDS[3:]
    assert any("Found dark particles" in event for event in server.events)


def test_a_jobs_particles_serve_as_labels(server):
    xy = support.micrograph(0).particles.xy
    labels = Dataset.allocate(len(xy), PARTICLE_FIELDS[:6])
    values = UIDS[0], 0, "J2/other_name.mrc", SHAPE_YX, *(xy / SHAPE_YX[::-1]).T
    for (field, *_), value in zip(PARTICLE_FIELDS, values, strict=False):
        labels[field][:] = value
    server.add("J7", particles_excluded=("particle", None), particles_selected=("particle", labels))
    assert call("j3:exposures_accepted", "--labels", "J7", "--diameter", "150A").exit_code == 0
    assert any(f"{len(xy)} labels" in event for event in server.events)
    assert_good_picks(server.data["J99", "particles"])


def test_filaments_lead_to_a_stack_that_names_its_exposures(server):
    server.add("J4", any=exposures([specimens.micrograph(10).image], server.folder))
    specimens.model().save("filaments.npz")
    assert call("J4", "--model", "filaments.npz").exit_code == 0
    (advice,) = (event for event in server.events if "gpupick extract" in event)
    words = advice.partition("run: gpupick ")[2].replace("--box N", "--box 48").split()
    assert support.run(*words).exit_code == 0
    segments = read_star("DIR/particles.star")["particles"]
    assert {"rlnHelicalTubeID", "rlnAnglePsiPrior", "rlnDefocusU"} < segments.keys()
    assert set(segments["rlnMicrographName"]) == set(
        server.data["J4", "any"]["micrograph_blob/path"]
    )


@pytest.mark.parametrize(
    ("job", "status", "message"),
    [
        ("J8", 1, "no such job"),
        ("J3:typo", 2, "one of J3:exposures_rejected, J3:exposures_accepted"),
    ],
)
def test_a_wrong_source_makes_no_job(server, job, status, message):
    result = call(job)
    assert result.exit_code == status and message in result.stderr and "J99" not in server.jobs


def test_a_failure_marks_the_job_with_its_reason(server):
    for file in Path(server.folder, "J2").rglob("*.mrc"):
        file.write_bytes(b"broken")
    assert call().exit_code == 1
    assert server.jobs["J99"].status == "failed" and "usable micrographs" in server.error


def test_an_empty_output_is_named(server):
    assert call("J3:exposures_rejected").exit_code == 1 and "holds no exposures" in server.error


def test_a_log_that_times_out_does_not_fail_the_job(server):
    def time_out(*_, **__):
        raise httpx.ReadTimeout("timed out")

    server.add_event_log = time_out
    assert call().exit_code == 0 and server.jobs["J99"].status == "completed"


def test_a_job_that_is_stopped_is_not_marked_as_completed(server):
    server.load_input = lambda *_, **__: os.kill(os.getpid(), signal.SIGTERM)
    assert call().exit_code == 128 + signal.SIGTERM and server.jobs["J99"].status == "failed"
