"""Every `sh` block of the guides runs. Those that need a GPU or a cluster are marked `console`."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from gpupick.cli import relion
from gpupick.formats import find_micrographs, read_labels, read_star, write_star
from tests import support
from tests.facility import helpers

# What each guide must end with: picks of the micrographs, and other files.
RESULTS = {
    "walkthrough": ("better", "picks/report.html", "Class2D/first/run_it002_classes.mrcs"),
    "warp": ("taught", "warp/gpupick/m0_autopick.star"),
    "facility": ("picks", "picks/report.html", "picks/m0_overlay.jpg"),
    "curation": ("agreed", "picks/micrographs.star"),
    "formats": ("topaz.txt", "boxes/m0.box"),
    "relion": ("External/job006", "External/job006/RELION_JOB_EXIT_SUCCESS"),
    "cryosparc": ("gpupick_picks/autopick.cs", "model.npz", "flipped.cs"),
    "live": ("live", "live/report.html", "single/m1_overlay.jpg"),
    "clusters": ("picks", "picks/autopick.star"),
}


def commands(guide):
    text = (helpers.ROOT / "docs" / f"{guide}.md").read_text().replace("\\\n", "")
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        first, last = (re.findall(r"--array=(\d+)-(\d+)", block) or [(0, 0)])[0]
        block = re.sub(r"--idle-exit \d+", "--idle-exit 0.2 --settle 0.1 --poll 0.05", block)
        block = re.sub(
            r"--K \d+ --iter \d+", "--K 2 --iter 2 --psi_step 90 --offset_range 1", block
        )
        for task in range(int(first), int(last) + 1):
            lines = block.replace("$SLURM_ARRAY_TASK_ID", str(task)).splitlines()
            yield from filter(None, (shlex.split(line, comments=True) for line in lines))


def write_ctf_list(path, names):
    helpers.write_list(path, names)
    blocks = read_star(path)
    ctf = {"rlnDefocusU": "15000", "rlnDefocusV": "15000", "rlnDefocusAngle": "0"}
    blocks["micrographs"] |= {column: [value] * len(names) for column, value in ctf.items()}
    write_star(path, blocks)


@pytest.mark.parametrize("guide", RESULTS)
def test_guide_leads_to_good_picks(guide, tmp_path, monkeypatch, trainings):
    monkeypatch.chdir(tmp_path)
    simulated = [support.micrograph(seed) for seed in range(2)]
    names = [f"micrographs/m{i}.mrc" for i in range(2)]
    for name, one in zip(names, simulated, strict=True):
        support.save_micrograph(name, one.image)
        support.save_labels(Path("labels", Path(name).stem + ".star"), one.particles.xy)
    write_ctf_list(Path("CtfFind/job003/micrographs_ctf.star"), names)
    for folder in ("average", "average/odd", "powerspectrum"):
        shutil.copytree("micrographs", f"warp/{folder}")
    shutil.copytree("labels", "warp/matching")
    Path("J3").mkdir()
    helpers.write_exposures("J3/exposures_accepted.cs", names, [11, 12])

    for program, *arguments in commands(guide):
        if program == "gpupick":
            result = support.run(*arguments)
            assert result.exit_code == 0, result.output
        elif program == "gpupick-relion":
            relion.main(arguments)
        else:
            subprocess.run([program, *arguments], check=True, capture_output=True)

    assert all(Path(name).exists() for name in RESULTS[guide])
    found = read_labels(RESULTS[guide][0], find_micrographs(names).micrographs).picks.values()
    for picks, one in zip(found, simulated, strict=True):
        assert support.f1(picks, one) > 0.7
