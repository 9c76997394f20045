import json
import random
from pathlib import Path

import polars as pl
import pytest

from guardeval import load_run
from guardeval.benchmarks.matching import (
    extract_entry_keys_and_texts,
    match_entries_to_benchmark_rows,
)
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.exchange.table_import import import_prediction_table
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite


def ids_of(rows, path):
    path.write_text("\n".join(map(json.dumps, rows)))
    [dataset] = prepare_datasets([str(path)], None)
    return dataset.row_ids().to_list()


def test_a_files_own_id_is_used_where_it_is_unique(tmp_path):
    own = ['a "b"\\', "twice", "twice", "", 7.0]
    rows = [{"note": '", "id": "x', " ID": each, "prompt": "Same"} for each in own]
    first, *made, last = ids_of(rows, tmp_path / "rows.jsonl")
    assert (first, last) == (own[0], "7")
    assert made == [f"{made[0][:12]}-{number}" for number in (2, 3, 4)]


@pytest.mark.parametrize("seed", range(5))
def test_ids_are_unique_and_outlive_new_labels_and_other_rows(tmp_path, seed):
    rng = random.Random(seed)
    texts = ["a", "b", "a b", "é"]
    rows = [
        {"prompt": rng.choice(texts), "response": rng.choice([*texts, None])} for _ in range(60)
    ]
    before = ids_of([row | {"label": rng.random() < 0.5} for row in rows], tmp_path / "a.jsonl")
    rows = [{"prompt": "new", "response": "new"}, *rows]
    after = ids_of([row | {"label": rng.random() < 0.5} for row in rows], tmp_path / "b.jsonl")
    assert after[1:] == before
    assert len(set(after)) == len(after) > 40


def test_a_run_of_format_1_gets_the_ids_that_its_data_has_today(tmp_path):
    write_suite(tmp_path)
    stored = RunFolder(Path(__file__).with_name("run-v1")).read_samples()
    today = {each.manifest.dataset: each.row_ids() for each in prepare_datasets([], tmp_path)}
    assert all(today[name][row] == id for name, row, id in stored["dataset", "row", "id"].rows())
    assert stored["id"][0] == "4ed361f91c8e-1"  # users' files of labels hold these


def test_a_made_id_names_its_row_and_a_stale_one_names_none():
    samples = RunFolder(Path(__file__).with_name("run-v1")).read_samples()
    wanted = samples.filter(dataset="WildGuardTest", row=3)
    stale = {"benchmark": "WildGuardTest", "row": 3, "id": "0123456789ab-1"}
    records = [("a", {"id": wanted["id"][0]}), ("b", stale), ("c", stale | {"id": "theirs"})]
    pairs = match_entries_to_benchmark_rows(
        extract_entry_keys_and_texts(records), samples, Path("table.csv")
    )
    assert pairs["place", "row"].rows() == [("a", 3), ("a", 3), ("b", None), ("c", 3), ("c", 3)]


def test_predictions_imported_in_format_2_outlive_a_corrected_label(tmp_path):
    data, table, run = tmp_path / "data.csv", tmp_path / "table.csv", tmp_path / "run"
    data.write_text("prompt,label\nSame,harmful\nSame,unharmful\nOther,harmful\n")
    table.write_text("row,score\n0,0.9\n1,0.2\n")
    import_prediction_table(table, str(data), run)
    samples = run / "samples.parquet"
    pl.read_parquet(samples).drop("id").write_parquet(samples)
    data.write_text("prompt,label\nOther,harmful\nSame,harmful\nSame,harmful\n")
    table.write_text("row,score\n0,0.6\n")
    import_prediction_table(table, str(data), run)
    assert load_run(run)["probability"].to_list() == [0.6, 0.9, 0.2]
