import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).parents[1]

# For the tests that import vLLM themselves.
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
# Tests run side by side, so idle threads must not spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run files with many tests first, and keep workers from waiting while the tiny guard trains.

    So one quick file that needs the tiny guard starts at once, and the others come last.
    """
    tests_in = Counter(each.path for each in items)
    quick = (each for each in items if not each.get_closest_marker("slow"))
    waiting = list(dict.fromkeys(each.path for each in quick if "tiny_guard" in each.fixturenames))
    turn = dict.fromkeys(waiting, 1) | dict.fromkeys(waiting[:1], -1)
    items.sort(key=lambda each: (turn.get(each.path, 0), -tests_in[each.path]))


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("GUARDEVAL_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the real `benchmark/` and `generations/` files."""
    folder = os.environ.get("GUARDEVAL_REAL_DATA")
    if not folder:
        pytest.skip("needs the real files: set GUARDEVAL_REAL_DATA (see docs/architecture.md)")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_guard():
    """A trained tiny Qwen2.5-VL's folder. See stand_ins/tiny_guard.py for its rule."""
    from stand_ins.tiny_guard import tiny_guard_folder

    return tiny_guard_folder()


def guardeval(*arguments, check=True, cwd=None, env=None):
    """Run the real command in its own process."""
    done = subprocess.run(
        [sys.executable, "-m", "guardeval", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=900,
    )
    if check:
        assert done.returncode == 0, done.stderr[-6000:]
    return done
