"""Runs a shell example. Bash expands it, and its commands run here, where recipes are shrunk."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from accelerate.commands.launch import launch_command_parser
from torch.distributed.run import get_args_parser
from typer.testing import CliRunner

from cosodkit_models.cli import app
from tests.docs.pages import ROOT
from tests.installing import install_offline


def run_shell(script):
    # Each program prints its words. With no PATH, one that is not listed fails the script.
    stubs = [f"{name}() {{ printf '%s\\0' {name} \"$@\"; echo; }}" for name in PROGRAMS]
    bash = [shutil.which("bash"), "--norc", "-euc", "\n".join([*stubs, script])]
    done = subprocess.run(bash, env={"PATH": ""}, input="", capture_output=True, text=True)
    assert done.stdout and not done.stderr, done.stderr
    for line in done.stdout.splitlines():
        program, *words = line.split("\0")[:-1]
        PROGRAMS[program](words)


def _cosodkit(words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, f"cosodkit {' '.join(words)}\n{result.output}"


def _launched(options):
    """The launcher's own parser has read the line, whose command then runs as one process."""
    assert (options.module, options.training_script) == (True, "cosodkit_models")
    _cosodkit(options.training_script_args)


def _accelerate(words):
    assert words[0] == "launch"
    _launched(launch_command_parser().parse_args(words[1:]))


def _pip(words):
    verb, source = words
    assert verb == "install"
    install_offline(source, Path("site"))
    sys.path.insert(0, str(Path("site").resolve()))


def _make(words):
    """Not run: the targets install. They must exist."""
    subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


def _python(words):
    """Not run: the benchmarks take minutes. They must exist."""
    flag, module, *_ = words
    assert flag == "-m" and module.startswith("tests.benchmarks")
    assert find_spec(module), f"there is no {module}"


PROGRAMS = {
    "cosodkit": _cosodkit,
    "torchrun": lambda words: _launched(get_args_parser().parse_args(words)),
    "accelerate": _accelerate,
    "pip": _pip,
    "make": _make,
    "python": _python,
}
