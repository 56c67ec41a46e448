"""Installing a plugin for one test."""

import subprocess
import sys


def install_offline(source, target):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", *offline]
    subprocess.run([*pip, "--target", target, source], check=True)
