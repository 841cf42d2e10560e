"""The manual's examples run, and its links lead somewhere."""

import json
import re
import shlex
import signal
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.gui.browsing import served
from tests.support import micrograph, run, save_labels, save_micrograph

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"


def open_gui_until_it_has_a_model(*arguments):
    opener, state = build_opener(ProxyHandler({})), None
    with served(*arguments) as server:
        while not state or state["training"]["busy"]:
            query = f"?after={state['revision']}" if state else ""
            with opener.open(f"{server.url}state{query}", timeout=120) as response:
                state = json.load(response)
        assert state["generation"] and not state["training"]["error"]
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0


def test_readme_commands_run_in_order_in_the_demos_folder(tmp_path, monkeypatch):
    lines = re.findall(r"^    (?:tools/in-venv )?gpupick (.*)", README.read_text("utf-8"), re.M)
    demo, *commands = (shlex.split(line, comments=True) for line in lines)
    assert [words[0] for words in commands] == ["pick", "gui", "train", "pick", "evaluate"]
    monkeypatch.chdir(tmp_path)
    assert run(*demo).exit_code == 0
    monkeypatch.chdir("gpupick-demo")
    for name, *arguments in commands:
        if name == "gui":
            open_gui_until_it_has_a_model(*arguments)
        else:
            result = run(name, *arguments)
            assert result.exit_code == 0, result.output
    assert float(re.search(r"F1 +([\d.]+)", result.output)[1]) > 0.9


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


@pytest.mark.parametrize("page", [README, *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
