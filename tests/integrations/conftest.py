import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_in(project):
    """Return a way to call a function of a driver in its program's own environment."""
    support.save_micrograph(project / "mics/m3.mrc", support.micrograph(3).image)

    def run(program, function, **arguments):
        python = ROOT / ".venv" / "pipelines" / program / "bin" / "python"
        driver = Path(__file__).with_name("drivers") / f"in_{program}.py"
        path = [Path(sys.executable).parent, python.parent, os.environ["PATH"]]
        env = os.environ | {"PATH": os.pathsep.join(map(str, path)), "HOME": str(project)}
        call = [python, driver, function, json.dumps(arguments), "result.json"]
        done = subprocess.run(call, env=env, capture_output=True, text=True, timeout=300)
        logs = (file.read_text() for file in project.rglob("run.*") if "out" in file.suffix)
        assert not done.returncode, "\n".join([*logs, done.stdout, done.stderr])
        return json.loads((project / "result.json").read_text())

    return run
