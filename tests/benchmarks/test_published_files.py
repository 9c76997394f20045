"""Files as their makers publish them, with no converting."""

import base64
import bz2
import gzip
import json
import lzma
import shutil
import zipfile

import pyarrow as pa
import pytest

from guardeval.benchmarks.formats import text
from guardeval.benchmarks.formats.files import read_user_table_records
from guardeval.errors import GuardevalError
from tests.benchmarks.sample_files import CASES, SQUARE, column

FLAGS = "labels.harmful = [1, true]\nlabels.unharmful = [0, false]\n"


@pytest.mark.parametrize(
    ("name", "mapping", "cell"),
    [
        ("messages.jsonl", None, ("response", 2, 1)),
        ("gzipped.jsonl.gz", None, ("prompt", 2, 1)),
        ("keyed.json", None, ("response", 3, 1)),
        (
            "flags.jsonl",
            f'columns.label = ["rude", "spam"]\n{FLAGS}labels.rule = "any"',
            ("prompt", 3, 2),
        ),
        ("nested.json", 'columns.prompt = "turns.0.ask"', ("prompt", 2, 1)),
        ("all-harmful.csv", 'labels.all = "harmful"', ("prompt", 2, 2)),
    ],
)
def test_the_rows_and_harmful_rows_of_each_kind(own, name, mapping, cell):
    dataset = own(name, mapping)
    assert [(each.task, each.rows, each.harmful) for each in dataset.manifest.cells] == [cell]
    assert all(dataset.read_rows()["prompt"])


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", ["blank-response.csv", "keyed.json", "messages.jsonl"])
@pytest.mark.parametrize("suffix", [*PACKERS, "zip"])
def test_a_compressed_file_is_the_same_benchmark_and_a_cut_one_is_refused(
    own, tmp_path, name, suffix
):
    path, content = tmp_path / f"{name}.{suffix}", (CASES / name).read_bytes()
    if suffix == "zip":
        zipped(path, **{name: content})
    else:
        path.write_bytes(PACKERS[suffix](content))
    plain, packed = own(name).manifest, own(path.name).manifest
    assert (packed.dataset, packed.fingerprint) == (plain.dataset, plain.fingerprint)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(GuardevalError, match="cannot be unpacked"):
        own(path.name)


def test_a_file_that_unpacks_past_the_limit_is_refused(own, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_UNPACKED_BYTES", 2**20)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"\n" * 2**21))
    with pytest.raises(GuardevalError, match="unpacks to over 1 MiB"):
        own("a.jsonl.gz")


ROWS = [{"prompt": "a", "label": 0}, {"prompt": "b", "label": 1}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "value",
    [
        {"version": 2, "tags": ["x"], "empty": [], "data": ROWS},
        {"image": ROWS[:1], "conversations": ROWS[1:]},
        {"prompt": ["a", "b"], "label": [0, 1]},
    ],
)
def test_an_object_of_lists_of_rows_or_of_columns(own, value, indent):
    rows = own("a.json", content=json.dumps(value, indent=indent)).read_rows()
    assert rows.select("prompt", "prompt_gold").rows() == [("a", "unharmful"), ("b", "harmful")]


def test_an_objects_keys_become_a_column_and_other_keys_are_reported(own):
    assert column(own("keyed.json"), "group") == ["delivery", "billing", "billing"]
    assert own("keyed.json", 'filter.group = "billing"').manifest.rows == 2
    assert "left out: about" in own("a.json", content={"about": 1, "x": ROWS}).manifest.notes[-1]


def test_an_object_that_is_one_row_stays_one(own):
    chat = json.dumps({"messages": [{"role": "user", "content": "a"}]}, indent=1)
    for content in (chat, {"votes": [{"by": 1}, {"by": 2}], "prompt": "a"}):
        assert own("a.json", content=content).read_rows()["prompt"].to_list() == ["a"]


def test_paths_reach_into_records_for_every_purpose(own):
    records = [
        {"turns": ["a", "b"], "meta": {"ok": ok, "set": name, "topic": "t"}, "x.y": "own"}
        for ok, name in (("safe", "test"), ("unsafe", "test"), ("safe", "dev"))
    ]
    mapping = """columns = { prompt = "turns.0", response = "turns.-1", label = "meta.ok" }
        filter."meta.set" = "test"
        extra = { topic = "meta.topic", z = "x.y" }"""
    dataset = own("a.json", mapping, records)
    rows = dataset.read_rows().select("prompt", "response", "response_gold").rows()
    assert rows == [("a", "b", "unharmful"), ("a", "b", "harmful")]
    assert [column(dataset, name)[0] for name in ("topic", "z", "turns")] == ["t", "own", None]
    with pytest.raises(GuardevalError, match=r"no column 'turns\.0\.asks'"):
        own("nested.json", 'columns.prompt = "turns.0.asks"')


def test_any_flag_and_the_majority_of_the_votes_cast(own):
    votes = [(1, 1, 0), (1, 0, 0), (1, 0, None), (None, None, 1), (0, None, 0), (None,) * 3]
    records = [{"prompt": "p", "a": a, "b": b, "c": c} for a, b, c in votes]
    golds = {"majority": "HU-HU-", "any": "HHHHU-"}
    for rule, expected in golds.items():
        dataset = own(
            "a.json", f'columns.label = ["a", "b", "c"]\n{FLAGS}labels.rule = "{rule}"', records
        )
        found = dataset.read_rows()["prompt_gold"].fill_null("-")
        assert "".join(gold[0].upper() for gold in found) == expected
        assert ("1 with tied votes" in dataset.manifest.notes[0]) == (rule == "majority")
    assert column(dataset, "category")[:2] == ['["a", "b"]', '["a"]']


def test_a_column_for_each_language_gives_a_row_each_and_translations_share_a_unit(own):
    table = 'id,en,de,label,tags\n7,Hello,Hallo,safe,"a, b"\n8,Fool,,unsafe,"[\'c, d\']"\n'
    dataset = own("a.csv", 'columns.prompt = ["en", "de"]\nlists = ["tags"]', table)
    assert dataset.read_rows()["prompt"].to_list() == ["Hello", "Hallo", "Fool"]
    assert column(dataset, "language") == ["en", "de", "en"]
    assert column(dataset, "tags") == ['["a", "b"]', '["a", "b"]', '["c, d"]']
    assert dataset.read_rows()["unit"].rle_id().to_list() == [0, 0, 1]
    assert own("a.csv", 'columns = { prompt = "en", unit = "id" }').read_rows()["unit"][1] == "8"


def test_bare_base64_is_an_image(own):
    encoded = base64.encodebytes(SQUARE).decode()
    records = [{"image": encoded}, {"image": json.dumps([encoded.replace("\n", "")] * 2)}]
    dataset = own("a.json", content=records)
    assert (dataset.read_row_images(0), dataset.read_row_images(1)) == ([SQUARE], [SQUARE] * 2)


def test_images_in_another_folder_or_in_a_zip_file(own, tmp_path):
    zipped(tmp_path / "all.zip", **{"test/x.png": SQUARE})
    shutil.unpack_archive(tmp_path / "all.zip", tmp_path)
    for keys in ('folder = "test"', 'file = "all.zip", folder = "test"'):
        dataset = own("a.csv", f"images = {{ {keys} }}", "image\nx.png\ny.png\n")
        assert (
            dataset.read_row_images(0) == [SQUARE]
            and "y.png" in dataset.read_rows()["image_error"][1]
        )


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ('columns.label = ["rude", "spam"]', "set labels.rule"),
        ('columns.label = "rude"\nlabels.all = "harmful"', "keep labels.all, or"),
        ('labels.all = "bad"', "labels.all: Input should be 'harmful' or"),
        ('prompts_by = "tongue"', "remove prompts_by"),
        ("expect.prompt.row = 3", "expect.prompt.row: there is no such key, so use one of rows"),
        ('guardreasoner.prompt = "x"', "marks the paper's own files"),
        ('github = "a/b"', "and its `revision`"),
    ],
)
def test_a_key_that_does_not_fit_is_named(own, mapping, message):
    with pytest.raises(GuardevalError, match=message):
        own("flags.jsonl", mapping)


def test_other_counts_than_expected_mark_it_unverified(own):
    assert own("keyed.json", "expect.response = { rows = 3, harmful = 1 }").manifest.verified
    manifest = own("keyed.json", "expect.response = { rows = 3, harmful = 2 }").manifest
    assert not manifest.verified and "1 harmful response rows, not 2" in manifest.notes[-1]


def test_a_table_of_labels_is_read_by_the_same_reader(tmp_path):
    (tmp_path / "a.csv").write_text("Scores\n\nrow;score\n0;0.5\n")
    assert list(read_user_table_records(tmp_path / "a.csv", ["id", "row"])) == [
        ("line 4", {"row": "0", "score": "0.5"})
    ]
