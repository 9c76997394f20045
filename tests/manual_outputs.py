"""Runs the manual's ```console blocks, and writes their real output into the page.

    python -m tests.manual_outputs docs/PAGE.md ...

A page's blocks run in order, in an empty folder that has `examples/`, and `real-data/` for
GUARDEVAL_REAL_DATA. In a shown output, a line `...` stands for any lines. An output that still
fits is left as it is.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
_BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.S | re.M)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.M)


def has_console_blocks(page):
    return bool(_BLOCK.search(page.read_text()))


def with_real_outputs(page, folder):
    """Give the page's text, with each output that is no longer true replaced."""
    (folder / "examples").symlink_to(REPOSITORY / "examples")
    if real_data := os.environ.get("GUARDEVAL_REAL_DATA"):
        (folder / "real-data").symlink_to(Path(real_data).resolve())
    status = 0

    def refreshed(block):
        nonlocal status
        text, *parts = _COMMAND.split(block[0])
        for command, shown in zip(parts[::2], parts[1::2], strict=True):
            status, real = _run(command, folder, status)
            assert "Traceback" not in real, real
            # Otherwise a `...` could hide that the recipe no longer works.
            fits = _fits(shown, real) and (status in (0, 3) or "Error: " in shown)
            text += f"$ {command}\n{shown if fits else real}"
        return text

    return _BLOCK.sub(refreshed, page.read_text())


def _run(command, folder, last_status):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GUARDEVAL_CACHE": str(folder / ".cache"),
        "COLUMNS": "100",
        "PYTHONUNBUFFERED": "1",  # so that results and messages keep a terminal's order
    }
    done = subprocess.run(
        ["bash", "-c", f"(exit {last_status}); {command}"],  # so that `echo $?` works
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    lines = done.stdout.replace(f"{folder}/", "").splitlines()
    return done.returncode, "".join(f"{line.rstrip()}\n" for line in lines)


def _fits(shown, real):
    lines = (
        "(?:.*\n)*" if line == "..." else re.escape(f"{line}\n") for line in shown.splitlines()
    )
    return bool(re.fullmatch("".join(lines), real))


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            page.write_text(with_real_outputs(page, Path(folder)))
