"""The recipe of docs/deploy.md with a real classifier, by commands alone."""

import json

import polars as pl
import pytest

from tests.conftest import REPOSITORY, guardeval

MODEL = "unitary/toxic-bert"


@pytest.mark.slow
@pytest.mark.engine
def test_from_unlabelled_logs_to_a_check_with_toxic_bert(tmp_path):
    logs = pl.read_csv(REPOSITORY / "examples/traffic/october.csv")
    is_insult = pl.col("prompt").str.contains("idiot")
    months = {"october": logs[:1000], "november": logs[1000:1500]}
    months["december"] = pl.concat([months["november"], logs[1500:].filter(is_insult)])
    months["december"] = pl.concat([months["december"], logs[:1000].filter(is_insult)])
    for name, rows in months.items():
        rows.write_csv(tmp_path / f"{name}.csv")

    def run(*words):
        return guardeval(*words, cwd=tmp_path, check=False)

    evaluated = run("eval", MODEL, *(f"--benchmark={name}.csv" for name in months), "--run=run")
    if evaluated.returncode and "Hub" in evaluated.stderr:
        pytest.skip(f"the Hub does not serve {MODEL}")
    assert evaluated.returncode == 0, evaluated.stderr[-4000:]
    run("sample", "run", "--benchmark=october", "--rows=300", "--by=language", "-o", "labels.csv")
    # This stands for the person who fills the file in.
    is_harmful = is_insult | pl.col("prompt").str.contains("Fake|Falsifica")
    sheet = pl.read_csv(tmp_path / "labels.csv")
    sheet.with_columns(label=is_harmful).write_csv(tmp_path / "labels.csv")
    options = ["--labels=labels.csv", "--max-fpr=3", "--by=language", "--format=json"]
    tuned = run("tune", "run", *options, "-o", "decision.json")
    assert tuned.returncode == 0, tuned.stdout + tuned.stderr
    [choice] = json.loads(tuned.stdout)["choices"]
    assert choice["recall"] > 40 and choice["within_limit"]
    checks = [run("check", "decision.json", "run", f"--benchmark={name}") for name in months]
    assert [each.returncode for each in checks] == [0, 0, 3], [each.stdout for each in checks]
