"""A fresh interpreter, for tests that change a process for good or watch what it imports."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import rlcore


def run(code, *arguments, status=0):
    """What the code prints. It runs beside the package under test, and so imports that one."""
    done = subprocess.run(
        [sys.executable, "-c", dedent(code), *map(str, arguments)],
        cwd=Path(rlcore.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stderr
    return done.stdout
