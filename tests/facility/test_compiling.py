"""Compiled code: where it is kept, and compiling it beforehand."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.facility import helpers
from tests.facility.helpers import coordinate_files, undisturbed

pytestmark = pytest.mark.usefixtures("project")


def test_it_picks_where_neither_install_nor_home_can_hold_a_cache(project, launch):
    # Permissions do not bind root, so a file stands where each cache folder would go.
    shutil.copytree(
        helpers.ROOT / "gpupick", "site/gpupick", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in Path("site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    Path("home").touch()
    Path("tmp").mkdir()
    env = {"PYTHONPATH": "site", "HOME": str(project / "home"), "TMPDIR": str(project / "tmp")}
    env["XDG_CACHE_HOME"] = str(project / "home/cache")
    status, output = helpers.finish(launch(*helpers.PICK, "--out", "out", "--overlay", env=env))
    assert status == 0 and "Warning" not in output, output
    assert list(Path("tmp").glob("gpupick-cache-*/numba/*/*.nbi"))
    assert coordinate_files("out") == undisturbed()


@pytest.fixture
def compiled_in_a_copy(project):
    """Return a way to run a compiled function whose constant lies in another file."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(helpers.ROOT / "gpupick", "site/gpupick", ignore=ignored)
    Path("site/gpupick/user.py").write_text(
        "from gpupick.compiling import compiled\nfrom gpupick.constant import VALUE\n"
        "@compiled\ndef value():\n    return VALUE\n"
    )

    def run(value, first="", **more):
        Path("site/gpupick/constant.py").write_text(f"VALUE = {value}")
        script = (
            f"{first}\nfrom gpupick.user import value\nprint(value(), len(value.stats.cache_hits))"
        )
        env = {"PYTHONPATH": "site", "HOME": str(project)} | more
        return subprocess.check_output([sys.executable, "-B", "-c", script], env=env).split()

    return run


def test_compiled_code_is_cached_until_any_file_of_the_package_changes(compiled_in_a_copy):
    assert list(map(compiled_in_a_copy, (1, 1, 2))) == [[b"1", b"0"], [b"1", b"1"], [b"2", b"0"]]
    assert len(list(Path("site").rglob("user.value*.nbc"))) == 1


def test_a_full_quota_stops_no_compiled_code(compiled_in_a_copy):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))"
    assert compiled_in_a_copy(3, no_room) == [b"3", b"0"]


def test_an_empty_cache_file_is_compiled_again(compiled_in_a_copy):
    compiled_in_a_copy(5)
    next(Path("site").rglob("user.value*.nbc")).write_bytes(b"")
    assert list(map(compiled_in_a_copy, (5, 5))) == [[b"5", b"0"], [b"5", b"1"]]


ONE_JOB = """
import os, resource, gpupick.user, gpupick.cli.compile as module
module.compile_everything = lambda progress: gpupick.user.value()
"""


def test_compile_leaves_code_that_all_can_read_or_else_fails(compiled_in_a_copy):
    call = "module.command([], standalone_mode=False)"
    compiled_in_a_copy(6, f"{ONE_JOB}os.umask(0o077); {call}")
    assert [file.stat().st_mode & 0o44 for file in Path("site").rglob("user.*.nb?")] == [0o44] * 2
    with pytest.raises(subprocess.CalledProcessError):
        compiled_in_a_copy(7, f"{ONE_JOB}resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)); {call}")


def test_user_with_another_cache_reads_the_installs(compiled_in_a_copy):
    compiled_in_a_copy(4)
    assert compiled_in_a_copy(4, NUMBA_CACHE_DIR="own") == [b"4", b"1"]
    assert not list(Path("own").rglob("*.nbc"))


SIGNATURES = """
import gc, numba
def signatures():
    found = (one for one in gc.get_objects() if type(one) is numba.core.registry.CPUDispatcher)
    ours = (one for one in found if one.py_func.__module__.startswith("gpupick"))
    return {(one.__name__, types) for one in ours for types in one.signatures}
from tests.support import run
def must(words):
    result = run(*words.split())
    assert not result.exit_code, result.output
"""


def in_new_process(script):
    env = os.environ | {"PYTHONPATH": str(helpers.ROOT)}
    subprocess.run([sys.executable, "-c", SIGNATURES + script], env=env, check=True)


def test_nothing_is_left_to_compile_after_gpupick_compile():
    in_new_process("""
must("compile")
before = signatures()
must("pick mics --out out --overlay")
must("train mics --labels out --out again.npz")
must("pick mics --model model.npz --out more --threshold 0.9")
must("classes out --out classes")
must("report out")
must("extract mics --picks out --box 64 --out stacks")
must("demo --filaments --out filaments")
assert len(before) > 40 and signatures() == before, signatures() - before
""")


def test_second_process_compiles_the_very_signatures_that_a_pick_needs():
    in_new_process("""
from gpupick.facility.compiling_ahead import compile_later_steps
compile_later_steps()
ahead = signatures()
must("pick mics --model model.npz --out out")
names, later = {name for name, _ in ahead}, signatures() - ahead
assert {"candidate_rows", "local_maxima", "_fitted"} < names
assert not (again := [signature for signature in later if signature[0] in names]), again
""")
