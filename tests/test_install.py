"""The Makefile's selection of a Python interpreter. `make check-install` installs the wheel."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def make_environment(tmp_path):
    """Runs make with a PATH of stub programs that print their arguments."""
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for name in ("cat", "grep"):
        (bin_directory / name).symlink_to(shutil.which(name))

    def run_make(versions):
        for name, version in versions.items():
            (bin_directory / name).write_text(
                f'#!/bin/sh\n[ "$1" = -V ] && echo "Python {version}" || echo "{name} $*"'
            )
            (bin_directory / name).chmod(0o755)
        command = [shutil.which("make"), ".venv/pyvenv.cfg"]
        return subprocess.run(
            command, cwd=tmp_path, env={"PATH": bin_directory}, capture_output=True, text=True, check=False
        )

    return run_make


def test_make_prefers_installed_python_3_14(make_environment):
    result = make_environment({"python3": "3.15.1", "python3.14": "3.14.8", "uv": ""})
    assert result.stdout == "python3.14 -m venv --clear .venv\n"


def test_make_falls_back_to_uv(make_environment):
    assert "--python 3.14 .venv" in make_environment({"python3": "3.15.1", "uv": ""}).stdout


def test_make_without_python_3_14_reports_required_version(make_environment):
    result = make_environment({"python3": "3.15.1"})
    assert result.returncode != 0
    assert result.stderr.startswith("Install Python 3.14")


def test_setup_rejects_unsupported_python_version():
    code = "import sys, runpy, setuptools; sys.version_info = (3, 15, 0); runpy.run_path('setup.py')"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=False)
    assert b"requires Python 3.14" in result.stderr
    assert result.returncode != 0
