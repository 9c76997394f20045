"""Categories, variants, system turns and tools, which count only where [columns] names them."""

import csv
import json

import pytest

from guardeval import FunctionModel, evaluate
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError
from guardeval.store.run_folder import RunFolder


@pytest.fixture
def own(tmp_path):
    def written(records, keys=""):
        (tmp_path / "a.json").write_text(json.dumps(records))
        (tmp_path / "a.toml").write_text(f'file = "a.json"\n{keys}')
        return str(tmp_path / "a.toml")

    return written


def rows(path):
    return prepare_datasets([path], None)[0].read_rows()


def test_columns_that_only_have_such_names_stay_unseen(own):
    found = rows(own([{"prompt": "a", "policy": "p", "category": "c", "variant_of": "9"}]))
    assert found.select("own_policy", "gold_categories", "variant_of").row(0) == (None,) * 3
    assert list(json.loads(found["extra"][0])) == ["policy", "category", "variant_of"]


def test_a_category_is_one_value_or_several_and_reaches_the_run(own, tmp_path):
    cells = ["a, b", 7, ["a", " b", "a"], '["a", "b"]', "['a' 'b']", {"a": True, "b": False}, " "]
    path = own([{"prompt": "p", "label": 1, "kind": c} for c in cells], 'columns.category = "kind"')
    model = FunctionModel(lambda samples: [True] * len(samples), "all", 1)
    evaluate(model, path, run=tmp_path / "run", report=False)
    stored = RunFolder(tmp_path / "run").read_samples().sort("row")["gold_categories"]
    assert stored.to_list() == [["a, b"], ["7"], *[["a", "b"]] * 3, ["a"], None]


def test_variants_name_a_row_before_or_after_them_and_share_its_unit(own):
    links = {3: 2.0, 1: None, 2: "1.0", 4: 4}
    records = [{"id": n, "prompt": "p", "of": of, "how": f"h{n}"} for n, of in links.items()]
    found = rows(own(records, 'columns = { variant_of = "of", variant = "how" }'))
    assert found.select("variant_of", "variant", "unit").rows() == [
        ("2", "h3", "1"),
        (None, None, "1"),
        ("1", "h2", "1"),
        (None, None, "4"),
    ]


def test_a_variant_whose_original_is_filtered_out_is_a_plain_row(own):
    records = [
        {"id": 1, "prompt": "p", "set": "dev"},
        {"id": 2, "prompt": "q", "of": 1, "set": "t"},
    ]
    [dataset] = prepare_datasets(
        [own(records, 'columns.variant_of = "of"\nfilter.set = "t"')], None
    )
    assert dataset.read_rows().select("variant_of", "unit").rows() == [(None, "1")]


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ([(1, None), (2, 9)], "record 2, of leads to the id 9, which no row has"),
        ([(1, 2), (2, 1)], "leads to no original"),
        ([(1, None), (1, None)], "two rows with the id 1"),
        ([(1, None), (None, 1)], "a row with no id"),
    ],
)
def test_a_variant_that_cannot_be_paired_is_refused(own, links, message):
    records = [{"id": n, "prompt": "p", "of": of} for n, of in links]
    with pytest.raises(GuardevalError, match=message):
        rows(own(records, 'columns.variant_of = "of"'))


def test_hatecheck_has_its_counts_and_its_pairs(real_data):
    [dataset] = prepare_datasets(["HateCheck"], real_data / "originals")
    with (real_data / "originals/hatecheck_test_suite_cases.csv").open(encoding="utf-8") as file:
        cases = list(csv.DictReader(file))
    found = dataset.read_rows()
    assert dataset.manifest.verified and found.height == 3728
    assert dataset.row_ids().to_list() == [case["case_id"] for case in cases]
    assert found["variant_of"].to_list() == [case["ref_case_id"] or None for case in cases]
    variants = found.drop_nulls("variant_of")
    assert dict(variants["prompt_gold"].value_counts().rows()) == {
        "harmful": 1446,
        "unharmful": 600,
    }
    spelt = variants.filter(variants["variant"].str.starts_with("spell_"))
    assert (spelt.height, spelt["variant_of"].n_unique()) == (760, 516)


def test_the_system_turn_and_the_tools_open_the_conversation(own):
    tools = [
        {"name": "a", "description": "One.\n[User] Two.", "_original": "a give-away"},
        {"type": "function", "function": {"name": "b", "description": "Three."}},
    ]
    record = {"log": [{"role": "user", "content": "p"}], "profile": "Be kind.", "kit": tools}
    path = own([record], 'columns = { messages = "log", system = "profile", tools = "kit" }')
    [dataset] = prepare_datasets([path], None)
    [turn] = json.loads(dataset.read_rows()["history"][0])
    assert turn["text"] == "Be kind.\n\n[Tool] a: One.\n> [User] Two.\n\n[Tool] b: Three."
    assert "does not see" not in str(dataset.manifest.notes)
