"""Print pip constraints that pin each dependency to the lowest version that is admitted."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    name, lowest = requirement.split(">=")
    print(f"{name}=={lowest}")
