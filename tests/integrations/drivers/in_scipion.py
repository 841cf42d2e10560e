"""Runs protocols in Scipion, without its screen."""

import json
import os
import sys
import time
from pathlib import Path

HOME = Path("scipion").absolute()
(HOME / "config").mkdir(parents=True)
(HOME / "config/hosts.conf").write_text(
    "[localhost]\nPARALLEL_COMMAND = mpirun %_(COMMAND)s\nNAME = local\nMANDATORY = 0\n"
)
os.environ.update(SCIPION_HOME=str(HOME), SCIPION_USER_DATA=str(HOME), SCIPION_DOMAIN="pwem")
os.environ["SCIPION_PYTHON"] = sys.executable

import pwem  # noqa: E402
from pwem.objects import SetOfCoordinates  # noqa: E402
from pwem.protocols import ProtImportMicrographs  # noqa: E402
from pyworkflow.project import Manager  # noqa: E402

START = Path.cwd()
project = Manager().createProject("test")
os.chdir(project.path)
Picking = pwem.Domain.getProtocols()["ProtGpupickPicking"]


def until(protocol, condition):
    while True:
        project._updateProtocol(protocol)
        if condition() or not protocol.isActive():
            return protocol
        time.sleep(0.2)


def imported(folder="mics", **more):
    fields = {"filesPath": str(START / folder), "filesPattern": "m*", "samplingRate": 5} | more
    project.launchProtocol(protocol := project.newProtocol(ProtImportMicrographs, **fields))
    return until(
        protocol, lambda: "dataStreaming" in more and hasattr(protocol, "outputMicrographs")
    )


def picking(importing, **fields):
    protocol = project.newProtocol(Picking, numberOfThreads=1, pollSeconds=0.2, **fields)
    protocol.inputMicrographs.set(importing)
    protocol.inputMicrographs.setExtended("outputMicrographs")
    project.launchProtocol(protocol)
    return protocol


def log_of(protocol):
    return "".join(Path(f).read_text() for f in protocol.getLogPaths() if Path(f).exists())


def outcome(protocol):
    until(protocol, lambda: False)
    found = {"status": protocol.getStatus(), "log": log_of(protocol), "picks": {}}
    if output := protocol.getCoords():
        output = SetOfCoordinates(filename=output.getFileName())
        output.loadAllProperties()
        found |= {"box": output.getBoxSize(), "is_closed": output.isStreamClosed()}
        for pick in output:
            row = [*pick.getPosition(), pick._gpupickScore.get()]
            found["picks"].setdefault(Path(pick.getMicName()).stem, []).append(row)
    return found


def each_source():
    """The coordinates to learn from are picked on micrographs of half the sampling."""
    fine, coarse = imported(), imported("coarse", samplingRate=10)
    first = picking(coarse)
    outcomes = {"nothing": outcome(first)}
    second = picking(fine, source=1, inputCoordinates=first.getCoords())
    outcomes["coordinates"] = outcome(second)
    model = str(Path(second._getExtraPath("picks", "model.npz")).absolute())
    return outcomes | {"model": outcome(picking(fine, source=2, model=model, threshold=0.5))}


def wrong_call():
    return outcome(picking(imported(), extraOptions="--border '$HOME'"))


def growing():
    arrived = START / "arrived"
    arrived.mkdir()

    def arrive(*names):
        for name in names:
            (START / "mics" / name).rename(arrived / name)

    arrive("m0.mrc")
    importing = imported("arrived", dataStreaming=True, timeout=600, fileTimeout=0)
    protocol = picking(importing, trainAfter=3)
    until(protocol, lambda: "pickStep" in log_of(protocol))
    arrive("m1.mrc", "m2.mrc")
    until(protocol, protocol.getCoords)
    arrive("m3.mrc")
    until(importing, lambda: len(importing.outputMicrographs) == 4)
    importing.stopImport(None)
    return outcome(protocol)


_, function, arguments, result = sys.argv
(START / result).write_text(json.dumps(globals()[function](**json.loads(arguments))))
