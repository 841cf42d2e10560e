"""Runs jobs in the CCP-EM pipeliner, whose environment has none of gpupick's dependencies."""

import json
import shutil
import sys
from pathlib import Path

from pipeliner.api.api_utils import edit_jobstar, job_default_parameters_dict
from pipeliner.api.manage_project import PipelinerProject
from pipeliner.job_factory import get_job_types

project = PipelinerProject(make_new_project=True)


def run(job_type, **fields):
    return project.run_job(job_default_parameters_dict(job_type) | fields, run_in_foreground=True)


def continued(job, **fields):
    settings = f"{job.output_dir}continue_job.star"
    edit_jobstar(settings, fields, settings)
    return project.continue_job(job.output_dir, run_in_foreground=True)


def imported():
    fields = {"fn_in_raw": "mics/*.mrc", "is_multiframe": "No", "angpix": "5"}
    return run("relion.import.movies", **fields)


def outcome(job, keep_as):
    shutil.copytree(job.output_dir, keep_as)
    return {
        "status": [file.name for file in Path(job.output_dir).glob("PIPELINER_JOB_EXIT_*")],
        "log": "".join(Path(job.output_dir, f"run.{end}").read_text() for end in ("out", "err")),
        "nodes": [node.type for node in job.output_nodes],
        "results": [shown.dobj_type for shown in job.create_results_display()],
    }


def growing():
    Path("mics/m3.mrc").rename("later.mrc")
    importing = imported()
    listed = importing.output_nodes[0].name
    job = run("gpupick.autopick", input_micrographs=listed, train_after="4", threshold="0.99")
    outcomes = [outcome(job, "waiting")]
    Path("later.mrc").rename("mics/m3.mrc")
    continued(importing)
    outcomes.append(outcome(continued(job), "strict"))
    outcomes.append(outcome(continued(job, threshold=""), "usual"))
    (listed_job,) = get_job_types("gpupick")
    return {"is_available": listed_job.jobinfo.is_available, "outcomes": outcomes}


def once(**fields):
    listed = imported().output_nodes[0].name
    return outcome(run("gpupick.autopick", input_micrographs=listed, **fields), "out")


_, function, arguments, result = sys.argv
Path(result).write_text(json.dumps(globals()[function](**json.loads(arguments))))
