from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--shared-data", action="store_true", help="also run the tests on ../shared/data"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--shared-data"):
        left_out = [item for item in items if item.get_closest_marker("shared_data")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("shared_data")]


@pytest.fixture(scope="session")
def shared_data():
    return Path(__file__).parents[2] / "shared" / "data"
