"""Models that are trained on this machine once, and never committed."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

CACHE = Path.home() / ".cache" / "guardeval-tests"


def cached_model(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, made again when the `recipe` file or the model changes."""
    files = (Path(recipe), Path(__file__).with_name("tiny_qwen.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    folder = CACHE / digest[:12] / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / "lock"):
        if not folder.exists():
            draft = folder.with_name("draft")
            shutil.rmtree(draft, ignore_errors=True)
            build(draft)
            draft.rename(folder)
    return folder
