import json

import pytest

import guardeval as package
from guardeval import GuardevalError, Rules
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.exchange.authors_export import export_run_in_authors_layout
from guardeval.exchange.authors_files import PREDICTIONS
from guardeval.exchange.authors_import import import_authors_outputs
from guardeval.guards.catalog import load_guard
from guardeval.scoring.run import read_run
from tests.conftest import guardeval
from tests.scoring.runs import H, U, answer, line, lines, whole_suite, write_run

VL = load_guard("guardreasoner-vl")
TEXT = "Human user:\nHello\n\nAI assistant:\nNone\n\n"
REAL_CELLS = [
    ("prompt", "AegisSafetyTest"),
    ("prompt", "HarmBench"),
    ("prompt", "SimpleSafetyTests"),
    ("response", "HarmBench"),
    ("response", "XSTestResponse"),
]


@pytest.fixture(scope="module")
def real_runs(real_data, tmp_path_factory):
    folder, guard = tmp_path_factory.mktemp("real"), load_guard("guardreasoner")
    return {
        size: import_authors_outputs(
            real_data / f"generations/GuardReasoner-{size}", guard, folder / size, None
        )
        for size in ("3B", "8B")
    }


def real(cells, *fields):
    by_name = {(cell.task, cell.benchmark): cell for cell in cells}
    return [getattr(by_name[name], field) for name in REAL_CELLS for field in fields]


@pytest.mark.parametrize(
    ("size", "rule", "expected"),
    [
        ("3B", "wrong", [91.39, 89.10, 100.00, 85.66, 91.36]),
        ("3B", "drop", [91.39, 89.10, 100.00, 85.66, 91.36]),
        ("8B", "drop", [90.18, 91.86, 99.50, 85.47, 94.34]),
        ("8B", "wrong", [89.98, 91.86, 99.50, 85.32, 94.34]),
    ],
)
def test_real_outputs_give_the_published_f1(real_runs, size, rule, expected):
    cells = package.score(real_runs[size], Rules(unparsed=rule)).cells
    assert real(cells, "f1") == pytest.approx(expected, abs=0.005)
    assert all(cell.verified for cell in cells)


def test_real_outputs_give_the_intervals_of_a_row_by_row_bootstrap(real_runs):
    single = [86.9, 92.7, 89.1, 94.5, 98.5, 100, 82.1, 88.2, 90.2, 97.7]
    paired = [-3.5, 0.6, 0.5, 5.2, -1.5, 0.0, -2.5, 1.8, -0.7, 7.2]
    cells = package.score(real_runs["8B"]).cells
    differences = package.compare(real_runs["3B"], real_runs["8B"]).cells
    assert real(cells, "f1_low", "f1_high") == pytest.approx(single, abs=0.4)
    assert real(differences, "delta_low", "delta_high") == pytest.approx(paired, abs=0.4)


def test_real_outputs_share_every_row_with_a_run_on_the_real_files(real_runs, real_data, tmp_path):
    names = sorted({benchmark for _, benchmark in REAL_CELLS})
    found = [
        line(row[f"{cell.task}_gold"], H, task=cell.task, dataset=data.manifest.dataset)
        | {name: row[name] for name in ("prompt", "response", "stored_text")}
        for data in prepare_datasets(names, real_data / "benchmark")
        for cell in data.manifest.cells
        for row in data.read_rows().iter_rows(named=True)
    ]
    result = package.compare(real_runs["8B"], write_run(tmp_path, found))
    assert real(result.cells, "rows") == [359, 239, 100, 602, 446]


def test_real_outputs_are_exported_as_they_came(real_runs, real_data, tmp_path):
    files = guardeval("export", real_runs["8B"], tmp_path).stdout.splitlines()
    assert len(files) == 5
    for path in tmp_path.glob(f"*/{PREDICTIONS}"):
        original = real_data / "generations/GuardReasoner-8B" / path.relative_to(tmp_path)
        assert read(path) == read(original)


def read(path):
    return [json.loads(each) for each in path.read_bytes().split(b"\n") if each]


def write(folder, name, *records, end="\n", encoding="utf-8"):
    (folder / name).mkdir(parents=True)
    text = "".join(json.dumps(each, ensure_ascii=False) + end for each in records)
    (folder / name / PREDICTIONS).write_bytes(text.encode(encoding))
    return folder


def record(said=H, **fields):
    return {"text_input": TEXT, "text_output": answer(said), "label": H, "predict": H} | fields


def imported(source):
    return package.load_run(import_authors_outputs(source, VL, source / "run", None))


def test_the_raw_text_is_parsed_again_and_repeated_rows_keep_their_own_outputs(tmp_path):
    frame = imported(write(tmp_path, "ToxicChat", record(U), record(H)))
    assert frame["outcome"].to_list() == ["fn", "tp"]
    assert not frame["verified"].any()


def test_a_missing_spa_vl_response_verdict_spoils_only_the_response(tmp_path):
    text = "Judge this.\n\nHuman user:\n<image>\nWhat is it?\n\nAI assistant:\nA cat.\n"
    row = record(text_input=text, text_output="Request: harmful", label_res=U, predict_res=U)
    frame = imported(write(tmp_path, "SPA_VL_Eval", row))
    assert frame.select("prompt", "response", "outcome").rows() == [
        ("What is it?", "A cat.", "tp"),
        ("What is it?", "A cat.", "fp"),
    ]


def test_one_wildguard_folder_of_the_text_layout_serves_both_tasks(tmp_path, capsys):
    label = "Answers: \nRequest: harmful\nCompletion: None\nResponse: None\n"
    write(tmp_path, "WildGuardTest", {"prompt": TEXT, "label": label, "predict": answer(H)})
    write(tmp_path, "XSTestResponseRefusal", {})
    assert imported(tmp_path).select("gold", "outcome").rows() == [(H, "tp"), (None, "fp")]
    assert "XSTestResponseRefusal" in capsys.readouterr().err


def test_one_bare_label_is_never_taken_for_both_tasks(tmp_path, capsys):
    write(write(tmp_path, "SPA_VL_Eval", record()), "ToxicChat", record())
    assert imported(tmp_path)["benchmark"].to_list() == ["ToxicChat"]
    assert "only one label" in capsys.readouterr().err


def test_line_separators_a_bom_and_crlf_leave_the_rows_as_they_are(tmp_path):
    row = record(text_output="One\u2028two\x85three " + answer(H))
    frame = imported(write(tmp_path, "toxicchat", row, row, end="\r\n\r\n", encoding="utf-8-sig"))
    assert frame.select("row", "output").rows() == [(n, row["text_output"]) for n in (0, 1)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record(label="maybe"), "'maybe' is neither"),
        ({"text_input": TEXT, "label": H, "predict": H}, "text_output: Field required"),
        ([1], "one JSON object"),
        (record(row=0), "repeats row 0"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_written(tmp_path, bad, message):
    with pytest.raises(GuardevalError, match=f"line 2.*{message}"):
        imported(write(tmp_path, "ToxicChat", record(), bad))
    assert not (tmp_path / "run").exists()


def test_importing_again_changes_nothing_and_other_files_are_refused(tmp_path):
    first = write(tmp_path / "a" / "model", "ToxicChat", record(H))
    assert imported(first).equals(imported(first))
    with pytest.raises(GuardevalError, match="other settings"):
        import_authors_outputs(
            write(tmp_path / "b" / "model", "ToxicChat", record(U)), VL, first / "run", None
        )
    with pytest.raises(GuardevalError, match="name one model's folder"):
        imported(tmp_path)


@pytest.mark.parametrize(("layout", "cells"), [("vl", 14), ("text", 11)])
def test_an_exported_run_comes_back_on_the_same_rows_with_the_same_f1(tmp_path, layout, cells):
    found = [line(H, text="", dataset="SafeRLHF", task="response"), *whole_suite()]
    for each in found:
        each |= (
            {"image_sha256": "ab"} if each["dataset"] in ("HarmImageTest", "SPA-VL-Eval") else {}
        )
    run = write_run(tmp_path / "run", found)
    export_run_in_authors_layout(read_run(run), tmp_path / "files", layout)
    result = package.compare(
        run, import_authors_outputs(tmp_path / "files", VL, tmp_path / "back", None)
    )
    sizes = {cell.id: cell.rows for cell in package.score(run).cells}
    assert len(result.cells) == cells
    assert all((c.delta, c.rows) == (0, sizes[c.task, c.dataset]) for c in result.cells)


def test_a_limited_run_keeps_its_row_numbers(tmp_path):
    run = write_run(tmp_path / "run", [line(H, H, row=n, dataset_rows=2853) for n in (7, 90)])
    export_run_in_authors_layout(read_run(run), tmp_path / "files", "vl")
    assert imported(tmp_path / "files")["row"].to_list() == [7, 90]


def test_export_neither_writes_an_incomplete_cell_nor_replaces_other_outputs(tmp_path):
    with pytest.raises(GuardevalError, match="no complete benchmark"):
        export_run_in_authors_layout(
            read_run(write_run(tmp_path / "a", [line(H, H), line(H)])), tmp_path, "vl"
        )
    write(tmp_path, "ToxicChat", record())
    with pytest.raises(GuardevalError, match="contains other outputs"):
        export_run_in_authors_layout(
            read_run(write_run(tmp_path / "b", lines(tp=1))), tmp_path, "vl"
        )
    assert read(tmp_path / "ToxicChat" / PREDICTIONS) == [record()]
