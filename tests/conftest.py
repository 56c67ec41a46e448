import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from cosodkit_models.cli import main
from tests.pictures import make_data_folder

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """Three groups of drawn shapes, with their masks. Tests must not change it."""
    return make_data_folder(tmp_path_factory.mktemp("data"))


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line, and return its exit status (or error message) and its output."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["cosodkit", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run
