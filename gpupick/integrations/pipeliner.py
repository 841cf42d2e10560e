"""A job for the CCP-EM pipeliner and Doppio. It only calls gpupick's executables.

It imports nothing else of gpupick, so those may come from another environment.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeliner import nodes
from pipeliner.display_tools import create_results_display_object
from pipeliner.external_program_utils import ExternalProgram
from pipeliner.job_options import (
    BooleanJobOption,
    ExternalFileJobOption,
    FileDescription,
    FloatJobOption,
    InputNodeJobOption,
    IntJobOption,
    JobOptionValidationResult,
    MultipleChoiceJobOption,
    StringJobOption,
)
from pipeliner.pipeliner_job import PipelinerCommand, PipelinerJob

from gpupick import __version__

_FOUND = "Find it"
# The option of gpupick-relion for each field, and the unit of its value.
_OPTIONS = {
    "input_micrographs": ("--in_mics", ""),
    "input_coordinates": ("--in_coords", ""),
    "input_particles": ("--in_parts", ""),
    "model": ("--model", ""),
    "diameter": ("--diameter", "A"),
    "filament_width": ("--filament-width", "A"),
    "contrast": ("--contrast", ""),
    "threshold": ("--threshold", ""),
    "min_distance": ("--min-distance", "A"),
    "train_after": ("--train-after", ""),
    "gpus": ("--devices", ""),
    "nr_threads": ("--threads", ""),
}


class PickJob(PipelinerJob):
    PROCESS_NAME = "gpupick.autopick"
    OUT_DIR = "AutoPick"
    CATEGORY_LABEL = "Automated Particle Picking"

    def __init__(self) -> None:
        super().__init__()
        self.can_continue = self.always_continue_in_schedule = True
        info = self.jobinfo
        info.display_name, info.version, info.job_author = "gpupick", __version__, "gpupick"
        info.short_desc = "Pick particles or filaments, with or without examples"
        info.long_desc = (
            "Trains a boosted cascade of Haar features in seconds, and picks with it. It needs "
            "nothing but the micrographs. Continuing picks only the new ones."
        )
        info.documentation = "docs/pipeliner.md in gpupick's source"
        info.programs = [
            ExternalProgram("gpupick", vers_com=["gpupick", "--version"]),
            ExternalProgram("gpupick-relion"),
        ]
        self.joboptions.update(_inputs() | _settings())
        self.get_runtab_options(addtl_args=True)

    def additional_joboption_validation(self) -> list[JobOptionValidationResult]:
        sources = (
            self.joboptions[name] for name in ("input_coordinates", "input_particles", "model")
        )
        given = [field for field in sources if not field.is_blank]
        message = "Give only one of coordinates, particles and a model"
        return [JobOptionValidationResult("error", given, message)] if given[1:] else []

    def create_output_nodes(self) -> None:
        keywords = ["relion", "autopick"]  # by these the pipeliner knows how to draw the picks
        is_helical = not self.joboptions["filament_width"].is_blank
        self.add_output_node(
            "autopick.star", nodes.NODE_MICROGRAPHCOORDSGROUP, keywords + ["helical"] * is_helical
        )

    def get_commands(self) -> list[PipelinerCommand]:
        # A field that is cleared for a continuation must not keep its earlier value.
        words = ["--o", self.output_dir, "--relion-version", "5", "--reset", "all"]
        for name, (option, unit) in _OPTIONS.items():
            field = self.joboptions[name]
            if not field.is_blank and field.get_string() != _FOUND:
                words += [option, field.get_string() + unit]
        if not self.joboptions["auto_mask"].get_boolean():
            words += ["--no-auto-mask", "Yes"]
        return [
            PipelinerCommand(["gpupick-relion", *words, *self.parse_additional_args()]),
            # There is nothing to report while training waits for more micrographs.
            PipelinerCommand(["gpupick", "report", self.output_dir], allow_failure=True),
        ]

    def create_results_display(self) -> Sequence[Any]:
        shown, folder = list(super().create_results_display()), Path(self.output_dir)
        if (picture := folder / "model_training_overlay.jpg").exists():
            title = "What the model learned from"
            fields = {"image_path": str(picture), "image_desc": title}
            shown.append(_display("image", title, picture, fields))
        if (report := folder / "report.html").exists():
            shown.append(_display("html", "Report", report, {"html_file": str(report)}))
        return shown


def _display(kind: str, title: str, file: Path, fields: dict[str, str]) -> Any:
    return create_results_display_object(kind, title=title, associated_data=[str(file)], **fields)


def _inputs() -> dict[str, Any]:
    def star_file(label: str, node_type: str, help_text: str, **more: Any) -> Any:
        pattern = FileDescription("STAR files", [".star"])
        return InputNodeJobOption(
            label=label, node_type=node_type, pattern=pattern, help_text=help_text, **more
        )

    return {
        "input_micrographs": star_file(
            "Input micrographs:",
            nodes.NODE_MICROGRAPHGROUPMETADATA,
            "Motion-corrected micrographs, best those of a CTF job.",
            node_kwds=["relion"],
            is_required=True,
        ),
        "input_coordinates": star_file(
            "Coordinates to train on:",
            nodes.NODE_MICROGRAPHCOORDSGROUP,
            "Optional. A few dozen manual picks will do.",
            in_continue=True,
        ),
        "input_particles": star_file(
            "Or particles to train on:",
            nodes.NODE_PARTICLEGROUPMETADATA,
            "Optional. The best are those of good 2D classes.",
            in_continue=True,
        ),
        "model": ExternalFileJobOption(
            label="Or a model:",
            pattern=FileDescription("gpupick models", [".npz"]),
            help_text="Optional, such as the model.npz of an earlier job.",
            in_continue=True,
        ),
    }


def _settings() -> dict[str, Any]:
    def field(kind: Any, label: str, help_text: str, **more: Any) -> Any:
        return kind(label=label, help_text=help_text, in_continue=True, **more)

    running = {"jobop_group": "Running options"}
    return {
        "diameter": field(
            FloatJobOption, "Particle diameter (A):", "Its longest extent. Found if left blank."
        ),
        "filament_width": field(
            FloatJobOption, "Filament width (A):", "Trace filaments this wide, not particles."
        ),
        "contrast": field(
            MultipleChoiceJobOption,
            "Contrast:",
            "Particles are dark in ice, and bright in negative stain.",
            choices=[_FOUND, "dark", "bright"],
            default_value_index=0,
        ),
        "threshold": field(
            FloatJobOption,
            "Threshold:",
            "The least probability of a pick. The model's if left blank.",
            hard_min=0,
            hard_max=1,
            step_value=0.05,
        ),
        "min_distance": field(
            FloatJobOption, "Least distance (A):", "Of two picks this close, keep the better."
        ),
        "auto_mask": field(
            BooleanJobOption,
            "Mask film and contaminants?",
            "Say No to pick on carbon too.",
            default_value=True,
        ),
        "train_after": field(
            IntJobOption,
            "Micrographs to wait for:",
            "In a schedule, pick nothing until there are so many to train on.",
            hard_min=1,
        ),
        "gpus": field(
            StringJobOption,
            "Which GPUs to use:",
            "Such as 0,1 or all. If left blank, a working GPU or else the CPU.",
            **running,
        ),
        "nr_threads": field(
            IntJobOption,
            "Number of threads:",
            "All the cores of the job if left blank.",
            hard_min=1,
            **running,
        ),
    }
