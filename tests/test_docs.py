"""The manual's example runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.support import micrograph, save_labels, save_micrograph

ROOT = Path(__file__).parents[1]


def test_api_example_runs_in_a_folder_like_the_demos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_micrograph(tmp_path / "train" / "a.mrc", micrograph(0).image)
    save_labels(tmp_path / "train_labels" / "a.star", micrograph(0).particles.xy)
    for i in range(3):
        save_micrograph(tmp_path / "test" / f"test_{i}.mrc", micrograph(7).image)
    names = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text("utf-8"), re.S)[1],
        names,
    )
    assert len(names["picks"]) == pytest.approx(45, abs=3)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
