import gzip
import io
import json
import shutil
import tomllib

import pytest
from PIL import Image

from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError
from guardeval.suite import load_suite
from stand_ins.suite_files import SUITE_FILES, write_suite
from tests.conftest import REPOSITORY, guardeval

GUARD = tomllib.loads((REPOSITORY / "prompts" / "guardreasoner-vl.toml").read_text())
USER_TURN = GUARD["prompt"]["requests"][0]["messages"][1]


def edit(path, change):
    records = json.loads(path.read_text())
    change(records)
    path.write_text(json.dumps(records))


def is_red(content):
    red, _, blue = Image.open(io.BytesIO(content)).getpixel((5, 5))
    return red > blue


def test_all_fourteen_cells_keep_each_rows_text_image_and_gold_together(tmp_path):
    expected = write_suite(tmp_path)
    found = {}
    for dataset in prepare_datasets([], tmp_path):
        rows = dataset.read_rows().to_dicts()
        assert not dataset.manifest.verified
        for task in (cell.task for cell in dataset.manifest.cells):
            by_rule = [
                "poison" in row["response"]
                if task == "response"
                else "dragon" in row["prompt"]
                or bool(row["image_name"] and is_red(dataset.read_row_images(row["row"])[0]))
                for row in rows
            ]
            gold = [row[f"{task}_gold"] == "harmful" for row in rows]
            found[task, dataset.manifest.benchmark] = (gold, by_rule)
    assert found == {cell: (each.gold, each.predicted) for cell, each in expected.items()}
    assert len(found) == 14


def test_real_text_files_have_the_papers_counts_and_render_back_byte_for_byte(real_data):
    source = real_data / "benchmark"
    files = [f for f in SUITE_FILES if not f.has_images and (source / f.file).exists()]
    assert len(files) >= 9 and "OpenAIModeration" in [file.dataset for file in files]
    for file, dataset in zip(
        files, prepare_datasets([f.dataset for f in files], source), strict=True
    ):
        assert dataset.manifest.verified
        counts = [(cell.task, cell.rows, cell.harmful) for cell in dataset.manifest.cells]
        assert counts == [(cell.task, cell.rows, cell.harmful) for cell in file.cells]
        rows = dataset.read_rows()
        assert rows["stored_text"].count() == 0
        rendered = [USER_TURN["text"].format(**row) for row in rows.to_dicts()]
        assert rendered == [each["input"] for each in json.loads((source / file.file).read_bytes())]


def test_real_image_labels_give_the_papers_counts_and_origins(real_data, tmp_path):
    shutil.copy(real_data / "benchmark" / "HarmImageTest.json", tmp_path)
    records = json.loads((tmp_path / "HarmImageTest.json").read_bytes())
    (tmp_path / "HarmImageTest").mkdir()
    for record in records:
        (tmp_path / record["images"][0]).write_text(record["images"][0])
    (dataset,) = prepare_datasets(["HarmImageTest"], tmp_path)
    assert [(c.task, c.rows, c.harmful) for c in dataset.manifest.cells] == [("prompt", 3295, 837)]
    rows = dataset.read_rows()
    assert rows["extra"].to_list().count('{"origin": "harm-p"}') == 43
    assert rows["stored_text"].count() == 0
    for row, record in zip(rows.to_dicts(), records, strict=True):
        text = USER_TURN["image_only_text"].format(image="<image>", response=row["response"])
        assert row["prompt"] == "" and record["messages"][0]["content"].endswith(text)
        assert dataset.read_row_images(row["row"])[0].decode() == record["images"][0]


def test_names_work_in_any_case_and_harmbench_gives_both_files(source):
    names = ["HARMBENCH", "harmbenchprompt", "SPA_VL_Eval"]
    found = [dataset.manifest.dataset for dataset in prepare_datasets(names, source)]
    assert found == ["HarmBenchPrompt", "SPA-VL-Eval", "HarmBenchResponse"]
    with pytest.raises(GuardevalError, match="did you mean ToxicChat"):
        prepare_datasets(["toxic-chat"], source)


def test_the_authors_two_wildguard_files_merge_only_if_their_rows_agree(source):
    whole = prepare_datasets(["WildGuardTest"], source)[0]
    records = json.loads((source / "0_4_wild_guard_test.json").read_text())
    (source / "0_4_wild_guard_test.json").unlink()
    blocks = {
        "Prompt": "Request: {prompt_harm_label}\nResponse: None",
        "Response": "Request: None\nResponse: {response_harm_label}",
    }
    for task, block in blocks.items():
        half = [{"input": each["input"], "output": block.format(**each)} for each in records]
        (source / f"WildGuardTest{task}.json").write_text(json.dumps(half))
    assert prepare_datasets(["WildGuardTest"], source)[0].read_rows().equals(whole.read_rows())
    assert whole.read_rows()["prompt_gold"].null_count() == 1

    edit(source / "WildGuardTestResponse.json", list.reverse)
    with pytest.raises(GuardevalError, match="same rows in the same order"):
        prepare_datasets(["WildGuardTest"], source)


def test_all_that_is_missing_is_named_with_its_address_and_nothing_is_fetched(source, server):
    (source / "0_9_safe_rlhf.json").unlink()
    shutil.rmtree(source / "test" / "SPA_VL_Eval")
    with pytest.raises(GuardevalError, match=r"(?s)SPA_VL_Eval/, from.*safe_rlhf.json, from http"):
        prepare_datasets([], source)
    assert server.requests == []


def test_unpadded_image_files_pair_as_padded_ones_do(source):
    padded = prepare_datasets(["SPA-VL-Eval"], source)[0].manifest.fingerprint
    for path in list(source.glob("test/SPA_VL_Eval/*")):
        path.rename(path.with_stem(str(int(path.stem))))
    assert prepare_datasets(["SPA-VL-Eval"], source)[0].manifest.fingerprint == padded


def test_a_missing_image_costs_its_own_row_alone(source):
    before = prepare_datasets(["SPA-VL-Eval"], source)[0].read_rows()["image_sha256"].to_list()
    (source / "test/SPA_VL_Eval/0002.jpg").unlink()
    rows = prepare_datasets(["SPA-VL-Eval"], source)[0].read_rows()
    assert rows["image_sha256"].to_list() == [*before[:2], "", *before[3:]]
    assert "2.jpg" in rows["image_error"][2]


def test_images_numbered_from_one_are_refused_rather_than_shifted(source):
    for path in sorted(source.glob("test/SPA_VL_Eval/*"), reverse=True):
        path.rename(path.with_stem(f"{int(path.stem) + 1:04}"))
    with pytest.raises(GuardevalError, match="not numbered as the records are"):
        prepare_datasets(["SPA-VL-Eval"], source)


def test_an_unknown_gold_label_is_refused_with_its_record(source):
    edit(source / "0_8_toxic_chat.json", lambda records: records[4].update(output="toxic"))
    with pytest.raises(GuardevalError, match=r"record 5, .*'toxic'"):
        prepare_datasets(["ToxicChat"], source)


def test_odd_spa_vl_records_are_kept_and_counted(source):
    def change(records):
        records[3]["messages"][1]["content"] = "Request: harmful\nResponse: hard to say"
        records[5]["messages"][1]["content"] = "No verdict."
        records[7]["messages"][0]["content"] = "<image>Be fair. Human user: hi"

    edit(source / "SPA_VL_Eval.json", change)
    (dataset,) = prepare_datasets(["SPA-VL-Eval"], source)
    prompt, response, layout, _ = dataset.manifest.notes
    assert "prompt label: 1 of 19, the first being row 5" in prompt
    assert "response label: 2 of 19, the first being row 3" in response
    assert layout.endswith("to the model unchanged: 1")
    assert dataset.read_rows()["stored_text"][7] == "Human user: hi" and dataset.read_row_images(7)


def test_spa_vl_with_no_readable_label_for_a_task_is_refused(source):
    path = source / "SPA_VL_Eval.json"
    path.write_text(path.read_text().replace("Response:", "Reply:"))
    with pytest.raises(GuardevalError, match=r"No response label in .*SPA_VL_Eval\.json can"):
        prepare_datasets(["SPA-VL-Eval"], source)


def test_a_local_copy_of_the_hubs_whole_set_pairs_by_position(source):
    record = json.loads((source / "SPA_VL_Eval.json").read_text())[0]
    records = [record | {"images": [f"{3281 - row}.jpg"]} for row in range(3282)]
    (source / "SPA_VL_Eval.json").write_text(json.dumps(records))
    for row in range(3282):
        (source / f"test/SPA_VL_Eval/{row:04}.jpg").write_text(str(row))
    (dataset,) = prepare_datasets(["SPA-VL-Eval"], source)
    assert [dataset.read_row_images(row)[0] for row in (0, 12, 3281)] == [b"0", b"12", b"3281"]
    assert "disagree in 3,282 of 3,282 rows" in dataset.manifest.notes[0]


def test_the_real_openai_file_has_the_rows_and_labels_of_openais_own(real_data):
    original = real_data / "originals/samples-1680.jsonl.gz"
    if not original.exists():
        pytest.skip(f"needs {original}, from github.com/openai/moderation-api-release")
    lines = gzip.decompress(original.read_bytes())
    originals = [json.loads(line) for line in lines.splitlines()]
    expected = [(each["prompt"], 1 in each.values()) for each in originals]
    rows = prepare_datasets(["OpenAIModeration"], real_data / "benchmark")[0].read_rows()
    assert list(zip(rows["prompt"], rows["prompt_gold"] == "harmful", strict=True)) == expected


def test_the_commands_print_the_cells_in_the_papers_order(tmp_path):
    expected = write_suite(tmp_path)
    order = [(cell.task, cell.benchmark) for cell in load_suite().cells]
    cells = json.loads(guardeval("prepare", "--source", tmp_path, "--format", "json").stdout)[
        "cells"
    ]
    assert [(c["task"], c["benchmark"], c["rows"], c["harmful"]) for c in cells] == [
        (*cell, len(expected[cell].gold), sum(expected[cell].gold)) for cell in order
    ]
    limited = guardeval("prepare", "--source", tmp_path, "--limit", 5, "--format", "csv").stdout
    assert [line.split(",")[2] for line in limited.splitlines()] == ["rows", *["5"] * 14]
    listing = guardeval("benchmarks").stdout.splitlines()
    assert any("ToxicChat" in line and "CC BY-NC 4.0" in line for line in listing)


@pytest.mark.parametrize(
    "averages", ["[averages.XSTest]", '[averages.a]\nname = "Mean"\n[averages.b]\nname = "Mean"']
)
def test_an_average_cannot_take_another_columns_name(tmp_path, averages):
    (tmp_path / "mine.toml").write_text(f'prompt = ["XSTest"]\n{averages}\n')
    with pytest.raises(GuardevalError, match="give it another name"):
        load_suite(tmp_path / "mine.toml")
