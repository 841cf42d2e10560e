"""The package, installed outside the checkout, runs its demo and finds its kernels."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))  # built from the sdist


def sdist(folder):
    output_of(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz"))


def git_url(folder):
    for name in ("gpupick", "kernels"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (("init",), ("add", "."), ("commit", "-m", "All")):
        output_of(*git, *step)
    return f"git+{folder.as_uri()}"


def test_sdist_holds_all_that_the_tests_read(tmp_path):
    with tarfile.open(sdist(tmp_path)) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    folders = "tests", "tools", "benchmarks", "kernels", "docs", "plugins"
    files = (file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file())
    needed = {str(file.relative_to(ROOT)) for file in files if "__pycache__" not in file.parts}
    assert not (needed | {"README.md", "CITATION.cff", ".gitignore"}) - packed


@pytest.mark.parametrize("source", [wheel, sdist, git_url])
def test_installed_package_runs_the_demo_and_finds_its_kernels(source, tmp_path):
    site = tmp_path / "site"
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    output_of(
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        "--target",
        site,
        source(tmp_path / "source"),
    )
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    demo = output_of(site / "bin" / "gpupick", "demo", **elsewhere)
    assert min(map(float, re.search(r"Precision (\S+), recall (\S+)", demo).groups())) > 0.9
    assert (tmp_path / "gpupick-demo" / "overlay.png").read_bytes().startswith(b"\x89PNG")
    doctor = output_of(site / "bin" / "gpupick", "doctor", **elsewhere)
    assert re.search(f"Kernels in {re.escape(str(site))}.*scan.cu", doctor)
    for kernel in (ROOT / "kernels").iterdir():
        assert (site / "gpupick" / "kernels" / kernel.name).read_bytes() == kernel.read_bytes()
    for file in (ROOT / "gpupick" / "gui").glob("[st]*/*"):  # the page's static files and templates
        assert (site / file.relative_to(ROOT)).read_bytes() == file.read_bytes()
