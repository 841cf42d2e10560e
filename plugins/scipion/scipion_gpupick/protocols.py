"""The picking protocol. Its methods have Scipion's style of names."""

from __future__ import annotations

import csv
import os
import re
import shlex
import subprocess
import time
from pathlib import Path
from typing import Any

from pwem.objects import Coordinate, SetOfMicrographs
from pwem.protocols import ProtParticlePicking
from pyworkflow.object import Float, Set
from pyworkflow.protocol import params

from scipion_gpupick import EXECUTABLE, Plugin

NOTHING, COORDINATES, MODEL = range(3)
CONTRASTS = ("find it", "dark", "bright")
SOME_INPUT_FAILED = 1  # gpupick's exit status


class ProtGpupickPicking(ProtParticlePicking):
    """Picks particles with gpupick, which needs nothing but the micrographs.

    It can also learn from coordinates, or use a model. It follows a growing set.
    """

    _label = "picking"
    _diameterPx: int | None = None

    def _defineParams(self, form: Any) -> None:
        super()._defineParams(form)
        optional = {"allowsNull": True}
        form.addParam(
            "source",
            params.EnumParam,
            choices=["the micrographs alone", "coordinates", "a model"],
            default=NOTHING,
            label="Learn from",
        )
        form.addParam(
            "inputCoordinates",
            params.PointerParam,
            pointerClass="SetOfCoordinates",
            condition=f"source == {COORDINATES}",
            label="Coordinates",
            help="A few dozen will do. Their micrographs may have another sampling rate.",
        )
        form.addParam("model", params.FileParam, condition=f"source == {MODEL}", label="Model")
        form.addParam(
            "diameter",
            params.FloatParam,
            label="Particle diameter (A)",
            help="Its longest extent. Found if left empty.",
            **optional,
        )
        form.addParam(
            "contrast",
            params.EnumParam,
            choices=list(CONTRASTS),
            default=0,
            condition=f"source != {MODEL}",
            label="Contrast",
            help="Particles are dark in ice, and bright in negative stain.",
        )
        form.addParam(
            "threshold",
            params.FloatParam,
            label="Threshold",
            help="The least probability of a pick. The model's if left empty.",
            **optional,
        )
        form.addParam(
            "extraOptions",
            params.StringParam,
            default="",
            expertLevel=params.LEVEL_ADVANCED,
            label="Further options",
            help="Those of gpupick pick, such as --devices 0,1 or --min-distance 80A.",
        )
        form.addSection("Streaming")
        form.addParam(
            "trainAfter",
            params.IntParam,
            default=8,
            condition=f"source != {MODEL}",
            validators=[params.Positive],
            label="Micrographs to wait for",
            help="While the set grows, training waits until it holds so many.",
        )
        form.addParam(
            "pollSeconds",
            params.FloatParam,
            default=10,
            validators=[params.Positive],
            label="Seconds between looks",
        )
        form.addParallelSection(threads=4, mpi=0)

    def _insertAllSteps(self) -> None:
        self._insertFunctionStep(self.pickStep)

    def pickStep(self) -> None:
        """Pick whatever is new until the set is closed. gpupick skips what it has done."""
        needed = 1 if self.source == MODEL or self.getCoords() else self.trainAfter.get()
        done = set(self.getCoords().getUniqueValues("_micId")) if self.getCoords() else set()
        tried: set[int] = set()
        while True:
            mics, is_closed = self._loadMicrographs()
            # One that failed, perhaps as it was half written, gets a new try with the next ones.
            if mics.keys() - done - (set() if is_closed else tried) and (
                len(mics) >= needed or is_closed
            ):
                tried |= mics.keys()
                if self._pick(mics):
                    self._publish({id_: mic for id_, mic in mics.items() if id_ not in done})
                    done |= {id_ for id_ in mics if self._picksFile(id_).exists()}
                else:
                    needed = 2 * len(mics)  # a collection may begin with empty holes
                    self.warning(f"Nothing could be picked in the first {len(mics)} micrographs")
            if is_closed:
                break
            time.sleep(self.pollSeconds.get())
        if not done:
            raise RuntimeError("gpupick could pick nothing; the log says why")
        self._publish({}, Set.STREAM_CLOSED)

    def _loadMicrographs(self) -> tuple[dict[int, Any], bool]:
        """The set is opened anew, as another process adds to it."""
        current = SetOfMicrographs(filename=self.getInputMicrographs().getFileName())
        current.loadAllProperties()
        is_closed, mics = current.isStreamClosed(), {mic.getObjId(): mic.clone() for mic in current}
        current.close()
        return mics, is_closed

    def _pick(self, mics: dict[int, Any]) -> bool:
        """Return whether any micrograph has been picked."""
        links = Path(self._getExtraPath("micrographs"))
        links.mkdir(exist_ok=True)
        for id_, mic in mics.items():
            file = Path(mic.getFileName())
            if not (link := links / f"{_name(id_)}{file.suffix}").is_symlink():
                link.symlink_to(os.path.relpath(file, links))
        command = [Plugin.getVar(EXECUTABLE), "pick", str(links), *self._options(mics)]
        self.info(shlex.join(command))
        # Scipion's modules must not shadow those of gpupick's own Python.
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        call = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.info(call.stdout)
        # Python exits with the same status when it crashes.
        if call.returncode not in (0, SOME_INPUT_FAILED) or "Traceback (most" in call.stdout:
            raise RuntimeError(call.stdout)
        if found := re.findall(r"; diameter ([\d.]+) px", call.stdout):
            self._diameterPx = round(float(found[-1]))
        return any(self._picksFile(id_).exists() for id_ in mics)

    def _options(self, mics: dict[int, Any]) -> list[str]:
        """Topaz's tables count the rows of every image format as Scipion does."""
        words = ["--out", self._getExtraPath("picks"), "--format", "topaz", "--reset", "all"]
        words += ["--pixel-size", self.getInputMicrographs().getSamplingRate()]
        words += ["--threads", self.numberOfThreads.get()]
        if self.source == MODEL:
            words += ["--model", self.model.get()]
        elif self.contrast.get():
            words += ["--contrast", CONTRASTS[self.contrast.get()]]
        if self.source == COORDINATES:
            words += ["--labels", self._writeLabels(mics)]
        if self.diameter.get():
            words += ["--diameter", f"{self.diameter.get()}A"]
        if self.threshold.get() is not None:
            words += ["--threshold", self.threshold.get()]
        return [*map(str, words), *shlex.split(self.extraOptions.get() or "")]

    def _writeLabels(self, mics: dict[int, Any]) -> Path:
        labels, path = self.inputCoordinates.get(), Path(self._getExtraPath("labels.txt"))
        labelled = labels.getMicrographs()
        scale = labelled.getSamplingRate() / self.getInputMicrographs().getSamplingRate()
        id_of_name = {mic.getMicName(): id_ for id_, mic in mics.items()}
        own_id = {mic.getObjId(): id_of_name.get(mic.getMicName()) for mic in labelled}
        rows = (
            f"{_name(id_)}\t{scale * label.getX()}\t{scale * label.getY()}\n"
            for label in labels
            if (id_ := own_id.get(label.getMicId()))
        )
        path.write_text("image_name\tx_coord\ty_coord\n" + "".join(rows))
        return path

    def _publish(self, mics: dict[int, Any], state: int = Set.STREAM_OPEN) -> None:
        if is_new := (output := self.getCoords()) is None:
            output = self._createSetOfCoordinates(self.getInputMicrographsPointer())
            output.setBoxSize(self._diameterPx)
        else:
            output.enableAppend()
        for id_, mic in mics.items():
            if not self._picksFile(id_).exists():
                self.warning(f"{mic.getMicName()} failed, as {_name(id_)}; see above")
                continue
            for row in csv.DictReader(
                self._picksFile(id_).read_text().splitlines(), delimiter="\t"
            ):
                pick = Coordinate(x=int(row["x_coord"]), y=int(row["y_coord"]))
                pick._gpupickScore = Float(row["score"])
                pick.setMicrograph(mic)
                output.append(pick)
        output.setObjComment(self.getSummary(output))
        self._updateOutputSet(self.OUTPUT_PREFIX, output, state)
        if is_new:
            self._defineSourceRelation(self.getInputMicrographsPointer(), output)

    def _picksFile(self, id_: int) -> Path:
        return Path(self._getExtraPath("picks", f"{_name(id_)}.txt"))

    def _validate(self) -> list[str]:
        errors = Plugin.validateInstallation()
        if self.source == MODEL and not Path(self.model.get() or "").is_file():
            errors.append("Choose a model: the model.npz of an earlier run.")
        return errors


def _name(id_: int) -> str:
    return f"mic{id_:06d}"
