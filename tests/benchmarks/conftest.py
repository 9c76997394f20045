import json
import shutil

import pytest

from guardeval.benchmarks.prepare import prepare_datasets
from stand_ins.suite_files import write_suite
from tests.benchmarks.sample_files import CASES
from tests.benchmarks.servers import serving


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path_factory):
    """Every address leads here. The Hub's is read at import, so its tests start a process."""
    with serving() as running:
        monkeypatch.setenv("GUARDEVAL_GITHUB_MIRROR", running.address)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", running.address)
        monkeypatch.setenv("HF_ENDPOINT", running.address)
        monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub") / ".cache" / "hub [1]"))
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield running


@pytest.fixture
def source(tmp_path):
    write_suite(tmp_path / "suite")
    return tmp_path / "suite"


@pytest.fixture
def own(tmp_path):
    """Prepare a file of cases/, or new `content`, through the TOML keys in `mapping` if given."""
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)

    def prepared(name, mapping=None, content=None):
        if content is not None:
            (tmp_path / name).write_text(content if type(content) is str else json.dumps(content))
        if mapping:
            (tmp_path / "mine.toml").write_text(f'file = "{name}"\n{mapping}')
        return prepare_datasets([str(tmp_path / ("mine.toml" if mapping else name))], None)[0]

    return prepared
