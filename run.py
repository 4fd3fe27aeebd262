"""Run bopkit, or its tests, with nothing installed but Python 3.10 or later.

    python3 run.py demo            any bopkit command
    python3 run.py test            the tests; further arguments go to pytest
    python3 run.py test --quick    the tests that are not marked slow

The first run installs bopkit into .venv beside this file.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extra: str) -> None:
    stamp, wanted = ENVIRONMENT / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing bopkit into {ENVIRONMENT} ...", file=sys.stderr)
    # The pip that comes with Python 3.10 can search for many minutes without finding versions that fit.
    venv.create(ENVIRONMENT, with_pip=True, upgrade_deps=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[{extra}]"]):
        sys.exit("pip could not install bopkit; its message is above.")
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["test"]:
        install("test")
        options = ["-m=not slow" if word == "--quick" else word for word in arguments[1:]]
        return subprocess.call([PYTHON, "-m", "pytest", "-n", "auto", "--dist", "loadfile", *options], cwd=ROOT)
    install("all")
    return subprocess.call([PYTHON, "-m", "bopkit", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
