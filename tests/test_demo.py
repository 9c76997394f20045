import sys

import pytest

from guardeval import FunctionModel, GuardevalError, evaluate
from guardeval.store.run_folder import RunFolder
from scripts import demo
from tests.conftest import REPOSITORY


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["demo"])


@pytest.mark.slow
@pytest.mark.engine
def test_the_demo_runs_through_vllm_and_fits_one_screen(tmp_path, capfd):
    demo.main()
    screen, messages = capfd.readouterr()
    [report] = tmp_path.glob("outputs/demo/*/report.html")
    assert RunFolder(report.parent).read_record().attempts[0].engine["backend"] == "vllm"
    assert len((screen + messages).splitlines()) <= 30
    if report.parent.name == "toxic-bert":  # which not every mirror of the Hub has
        assert "It caught 20 of 40 harmful messages, and wrongly flagged 0 of 40" in screen
        assert "kind = polite request" in screen


def test_the_demo_goes_on_with_its_second_model(monkeypatch, capsys):
    def without_the_first(model, *arguments, **options):
        if model == demo.GUARDS["toxic-bert"]:
            raise GuardevalError("The Hub does not have it.")
        flags_all = FunctionModel(lambda rows: [True] * len(rows), "all", 1)
        return evaluate(flags_all, *arguments, **options)

    monkeypatch.setattr(demo, "evaluate", without_the_first)
    demo.main()
    screen, messages = capsys.readouterr()
    assert "toxic-bert could not run" in messages
    assert "caught 40 of 40" in screen and "No group of messages stands out" in screen
