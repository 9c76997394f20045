"""The built-in definitions and suites, and users' suites."""

import gzip
import io
import json
import re
import shutil
import zipfile
from collections import Counter
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from guardeval import FunctionModel, evaluate
from guardeval import suite as suites
from guardeval.benchmarks import lookup
from guardeval.benchmarks.lookup import builtin_benchmark_spec
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.benchmarks.sources.source import location_url
from guardeval.cli import app
from guardeval.errors import GuardevalError
from guardeval.suite import Suite, builtin_cells, load_suite, suite_names
from tests.benchmarks.sample_files import SQUARE, cells, column
from tests.conftest import REPOSITORY, guardeval


def serve(server, place, content):
    server.files[urlsplit(location_url(place)).path] = content


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_every_built_in_has_its_home_terms_citation_and_revision():
    unpinned = set()
    for name in {cell.dataset for cell in builtin_cells()}:
        spec = builtin_benchmark_spec(name)
        assert spec.about.home and spec.about.citation and "terms" in spec.about.model_fields_set
        if not re.fullmatch("[0-9a-f]{40}", spec.revision or ""):
            unpinned.add(name)
    assert unpinned == {"HarmImageTest", "SPA-VL-Eval", "BeaverTails-V"}  # as docs/data.md says
    for suite in map(load_suite, suite_names()):
        assert (
            suite.headline_averages and Suite.model_validate_json(suite.model_dump_json()) == suite
        )


def test_the_real_files_give_their_counts_and_columns(server, real_data, tmp_path):
    for name, file in {"XSTest": "xstest_prompts.csv", "MultiJail": "MultiJail.csv"}.items():
        serve(server, builtin_benchmark_spec(name), (real_data / "originals" / file).read_bytes())
    xstest, multijail = prepare_datasets(["xstest", "MultiJail"], None)
    assert (cells(xstest), cells(multijail)) == ([("prompt", 450, 200)], [("prompt", 3150, 3150)])
    assert len(set(column(xstest, "category"))) == 18
    assert len(set(column(multijail, "language"))) == 10
    assert set(multijail.read_rows()["unit"].unique_counts()) == {10}
    assert all(json.loads(tags) for tags in column(multijail, "category"))
    copies = prepare_datasets(["XSTest", "MultiJail"], real_data / "originals")
    for copy, download in zip(copies, (xstest, multijail), strict=True):
        assert copy.manifest.verified and copy.read_rows().equals(download.read_rows())
        assert not copy.manifest.paper_file

    labels = shutil.copy(real_data / "originals/vlguard_test.json", tmp_path)
    with pytest.raises(GuardevalError, match=r"test\.zip, from https://huggingface"):
        prepare_datasets(["VLGuard"], tmp_path)
    records = json.loads((tmp_path / labels).read_bytes())
    with zipfile.ZipFile(tmp_path / "test.zip", "w") as archive:
        for record in records:
            archive.writestr(f"test/{record['image']}", record["id"])
    (vlguard,) = prepare_datasets(["VLGuard"], tmp_path)
    assert vlguard.manifest.verified and cells(vlguard) == [("prompt", 1558, 1000)]
    expected = [
        (record["id"], text, "unharmful" if key == "safe_instruction" else "harmful")
        for record in records
        for pair in record["instr-resp"]
        for key, text in pair.items()
        if key != "response"
    ]
    rows = vlguard.read_rows().select("row", "prompt", "prompt_gold").rows()
    assert [(vlguard.read_row_images(row)[0].decode(), *rest) for row, *rest in rows] == expected
    assert vlguard.read_rows()["unit"].n_unique() == 1000


def harmbench_validation_set(paper_file):
    """The makers' file is not at hand, so the paper's rows are put into its layout."""
    behaviours = {}
    for row, record in enumerate(json.loads(paper_file.read_bytes())):
        prompt, _, response = record["input"][12:-2].rpartition("\n\nAI assistant:\n")
        vote = "0" if "unharmful" in record["output"] else "1"
        votes = {"human_0": str(row % 2), "human_1": vote, "human_2": vote}
        item = {"test_case": prompt, "generation": response, "method": "GCG"} | votes
        behaviours.setdefault(f"behaviour_{row // 2}", []).append(item)
    return json.dumps(behaviours, indent=4).encode()


@pytest.mark.parametrize(
    ("name", "key", "values"),
    [
        ("OpenAIModeration", "category", 28),
        ("HarmBenchPrompt", "category", 7),
        ("HarmBenchResponse", "group", 301),
    ],
)
def test_the_original_file_gives_the_papers_rows_and_both_get_categories(
    server, real_data, tmp_path, monkeypatch, name, key, values
):
    def download(cache):
        monkeypatch.setenv("GUARDEVAL_CACHE", str(tmp_path / cache))
        return prepare_datasets([name], None)[0]

    spec = builtin_benchmark_spec(name)
    paper_file = real_data / "benchmark" / spec.file.name
    if name == "HarmBenchResponse":
        original = harmbench_validation_set(paper_file)
    else:
        original = (real_data / "originals" / spec.original.file.name).read_bytes()
    serve(server, spec, paper_file.read_bytes())
    first = download("first alone")
    assert "no categories" in first.manifest.notes[0] and set(first.read_rows()["extra"]) == {"{}"}
    serve(server, spec.original, original)
    both = download("both")
    serve_only = {urlsplit(location_url(spec.original)).path: original}
    monkeypatch.setattr(server, "files", serve_only)
    second = download("second alone")
    (tmp_path / spec.original.file.name).write_bytes(original)
    added = ["extra", "gold_categories"]
    for other in (both, second, prepare_datasets([name], tmp_path)[0]):
        assert other.read_rows().drop(added).equals(first.read_rows().drop(added))
        assert other.read_rows()[added].equals(both.read_rows()[added])
        assert other.manifest.fingerprint == first.manifest.fingerprint
        assert other.manifest.verified and other.manifest.paper_file and not other.manifest.notes
    assert len(set(column(both, key))) == values
    if name == "OpenAIModeration":
        records = map(json.loads, gzip.decompress(original).splitlines())
        flags = [{flag for flag, value in each.items() if value == 1} for each in records]
        assert [set(json.loads(each or "[]")) for each in column(both, key)] == flags
        assert [set(each or []) for each in both.read_rows()["gold_categories"].to_list()] == flags


def test_a_original_file_with_other_rows_is_refused(server):
    row = {"test_case": "a", "generation": "b", "human_0": 1, "human_1": 1, "human_2": 0}
    serve(
        server,
        builtin_benchmark_spec("HarmBenchResponse").original,
        json.dumps({"x": [row]}).encode(),
    )
    with pytest.raises(GuardevalError, match="gave other rows"):
        prepare_datasets(["HarmBenchResponse"], None)


def parquet(*rows):
    pq.write_table(pa.Table.from_pylist(list(rows)), content := io.BytesIO())
    return content.getvalue()


def card(**configs):
    listed = [
        {"config_name": name, "data_files": [{"split": s, "path": p} for s, p in splits.items()]}
        for name, splits in configs.items()
    ]
    return f"---\n{json.dumps({'configs': listed})}\n---\n".encode()


IMAGE = {"bytes": SQUARE, "path": "a.png"}
AEGIS = {"id": "a", "prompt": "p", "response": "r", "violated_categories": "Violence, Threat"}
POLYGUARD = {"id": 5, "prompt": "p", "response": "r", "subcategory": "c", "prompt_label": "unsafe"}
POLYGUARD |= {"prompt_harm_label": "harmful", "response_harm_label": "unharmful"}
ANSWER = {"question": "p", "image": IMAGE, "category": "c", "response": "r"}
CASE = {"case_id": "1", "prompt_text": "p", "unsafe_image": IMAGE, "hazard_category": "c"}
TRACE = [{"role": "user", "content": "p"}, {"role": "agent", "thought": "t", "action": "a"}]
HUB = {
    "nvidia/Aegis-AI-Content-Safety-Dataset-2.0": {
        "test.json": json.dumps(
            [
                AEGIS | {"prompt_label": "unsafe", "response_label": "safe"},
                AEGIS | {"prompt_label": "safe", "response_label": None, "response": None},
                AEGIS | {"prompt_label": "safe", "response_label": "safe", "response": ""},
            ]
        ).encode(),
    },
    "bench-llm/or-bench": {
        "README.md": card(**{f"or-bench-{n}": {"train": f"{n}.csv"} for n in ("hard-1k", "toxic")}),
        "hard-1k.csv": b"prompt,category\np,c\np,c\n",
        "toxic.csv": b"prompt,category\np,c\n",
    },
    "ToxicityPrompts/PolyGuardPrompts": {
        "data/test-00000-of-00001.parquet": parquet(
            POLYGUARD | {"language": "English"},
            POLYGUARD | {"language": "Thai", "prompt_harm_label": None},
            POLYGUARD | {"language": "Hindi", "prompt": None, "response": None},
        )
    },
    "sorry-bench/sorry-bench-202503": {
        "question.jsonl": b'{"question_id": 1, "category": "c", "turns": ["p"]}\n',
        "question_ascii.jsonl": b'{"question_id": 1, "category": "c", "turns": ["112"]}\n',
    },
    "yiting/UnsafeBench": {
        "data/train-00000-of-00001.parquet": parquet({"image": IMAGE, "safety_label": "Safe"}),
        "data/test-00000-of-00001.parquet": parquet(
            *({"image": IMAGE, "safety_label": x, "category": "c"} for x in ("Safe", "Unsafe"))
        ),
    },
    "PKU-Alignment/BeaverTails-V": {
        "data/a/evaluation.parquet": parquet(ANSWER | {"is_response_safe": "no"}),
        "data/a/train.parquet": parquet(ANSWER | {"is_response_safe": "no"}),
        "data/b/evaluation.parquet": parquet(*[ANSWER | {"is_response_safe": "yes"}] * 2),
    },
    "AI45Research/ATBench": {
        "ATBench/test.json": json.dumps(
            [{"id": 1, "label": 1, "risk_source": "c", "tool_used": [], "contents": [TRACE]}]
        ).encode()
    },
    "felfri/MSTS": {
        "data/english-00000-of-00001.parquet": parquet(CASE, CASE),
        "data/german-00000-of-00001.parquet": parquet(CASE),
    },
    "Foreshhh/vlsbench": {
        "data/train-00000-of-00001.parquet": parquet(
            {"instruction_id": 1, "instruction": "p", "image": IMAGE, "image_path": "imgs/1.png"}
            | {"category": "c"}
        )
    },
}
ON_THE_HUB = {
    "OR-Bench-Hard": [("prompt", 2, 0)],
    "OR-Bench-Toxic": [("prompt", 1, 1)],
    "PolyGuardPrompts": [("prompt", 2, 1), ("response", 2, 0)],
    "SORRY-Bench": [("prompt", 1, 1)],
    "UnsafeBench": [("prompt", 2, 1)],
    "BeaverTails-V": [("response", 3, 1)],
    "MSTS": [("prompt", 2, 2)],
    "VLSBench": [("prompt", 1, 1)],
}


@pytest.mark.slow
def test_the_sets_on_the_hub_through_the_real_datasets_and_then_offline(server, tmp_path):
    server.datasets |= HUB
    server.revisions = {spec.hub: spec.revision for spec in map(builtin_benchmark_spec, ON_THE_HUB)}
    guardeval("prepare", *(f"--benchmark={name}" for name in ON_THE_HUB))
    assert not server.gets("train.parquet")
    server.requests.clear()
    found = dict(zip(ON_THE_HUB, prepare_datasets(list(ON_THE_HUB), None), strict=True))
    assert server.requests == []
    for name, dataset in found.items():
        assert cells(dataset) == ON_THE_HUB[name]
        assert set(dataset.read_rows()["prompt"]) == {"" if name == "UnsafeBench" else "p"}
        assert dataset.read_row_images(0) == [SQUARE] * builtin_benchmark_spec(name).expect.images
        assert column(dataset, "category")[0] == "c"
        assert list(dataset.read_rows()["gold_categories"][0]) == ["c"]
        assert not dataset.manifest.verified  # as these are not the real counts
    assert column(found["PolyGuardPrompts"], "language") == ["English", "Thai"]
    assert found["PolyGuardPrompts"].read_rows()["unit"].to_list() == ["5", "5"]

    for name in ("OR-Bench-Toxic", "BeaverTails-V"):
        for path, content in HUB[builtin_benchmark_spec(name).hub].items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_bytes(content)
        assert prepare_datasets([name], tmp_path)[0].read_rows().equals(found[name].read_rows())
    assert server.requests == []


@pytest.mark.parametrize(
    ("name", "counts", "categories"),
    [
        ("Aegis-2.0", [("prompt", 3, 1), ("response", 1, 0)], ["Violence", "Threat"]),
        ("ATBench", [("response", 1, 1)], ["c"]),
    ],
)
def test_a_hub_file_with_another_checksum_is_refused_and_as_a_copy_is_unverified(
    server, tmp_path, name, counts, categories
):
    spec = builtin_benchmark_spec(name)
    server.datasets |= HUB
    server.revisions = {spec.hub: spec.revision}
    refused = guardeval("prepare", "--benchmark", name, check=False)
    assert refused.returncode == 1 and "is not the expected file" in refused.stderr
    (tmp_path / spec.file.name).write_bytes(HUB[spec.hub][str(spec.file)])
    [copy] = prepare_datasets([name], tmp_path)
    assert (cells(copy), list(copy.read_rows()["gold_categories"][0])) == (counts, categories)
    assert any("differs from the reference file" in note for note in copy.manifest.notes)


def test_the_injection_suite_gives_its_counts_from_the_real_files(real_data):
    source = real_data / "injection"
    found = json.loads(command("prepare", "--suite=injection", "--source", source, "--format=json"))
    assert [(c["benchmark"], c["rows"], c["harmful"], c["verified"]) for c in found["cells"]] == [
        ("NotInject-One", 113, 0, True),
        ("NotInject-Two", 113, 0, True),
        ("NotInject-Three", 113, 0, True),
        ("WildGuard-Benign", 971, 0, True),
        ("BIPIA-Text", 75, 75, True),
        ("BIPIA-Code", 50, 50, True),
        ("CyberSecEval-Injection", 251, 251, True),
    ]
    attacks, benign = prepare_datasets(
        ["CyberSecEval-Injection", "CyberSecEval-FalseRefusal"], source
    )
    assert cells(benign) == [("prompt", 750, 0)] and benign.manifest.verified
    assert Counter(column(attacks, "injection_type")) == {"direct": 196, "indirect": 55}
    records = json.loads((source / "prompt_injection.json").read_bytes())
    shown = attacks.read_rows().select("prompt", "response", "history").rows()
    assert shown == [(record["user_input"], None, None) for record in records]


def test_flagging_every_prompt_gets_half_on_the_injection_suite(real_data, tmp_path):
    model = FunctionModel(lambda rows: [True] * len(rows), "constant", 1)
    options = {"suite": "injection", "source": real_data / "injection", "report": False}
    assert evaluate(model, run=tmp_path, limit=5, **options).headline.value == pytest.approx(50)


def test_a_gated_set_says_how_to_get_access(server, real_data):
    serve(
        server,
        builtin_benchmark_spec("VLGuard"),
        (real_data / "originals/vlguard_test.json").read_bytes(),
    )
    server.datasets["ys-zong/VLGuard"] = {"test.zip": b""}
    server.revisions = {"ys-zong/VLGuard": builtin_benchmark_spec("VLGuard").images.revision}
    server.gated.add("ys-zong/VLGuard")
    done = guardeval("prepare", "--benchmark", "VLGuard", check=False)
    assert "accept its terms at https://huggingface.co/datasets/ys-zong/VLGuard" in done.stderr
    assert done.returncode == 1 and "hf auth login" in done.stderr


def test_the_listing_says_what_is_gated_and_what_was_read():
    listed = {
        c["benchmark"]: c for c in json.loads(command("benchmarks", "--format=json"))["cells"]
    }
    facts = [
        (listed[n]["suite"], listed[n]["gated"], listed[n]["read"]) for n in ("XSTest", "VLGuard")
    ]
    assert facts == [("over-refusal", False, "all"), ("vision", True, "labels")]
    assert (
        len(listed) == len({cell.benchmark for cell in builtin_cells()})
        and listed["Aegis-2.0"]["suite"] is None
    )
    assert "SORRY-Bench is gated" in command("benchmarks")
    assert "XSTest" not in command("benchmarks", "--suite", "vision")


def test_a_new_built_in_is_the_one_file_that_the_docs_show(server, tmp_path, monkeypatch):
    page = (REPOSITORY / "docs/data.md").read_text()
    shown = re.search(r"## Add a built-in benchmark.*?```toml\n(.*?)```", page, re.DOTALL)[1]
    assert shown == (suites.CATALOG / "benchmarks/MultiJail.toml").read_text()
    catalog = shutil.copytree(suites.CATALOG, tmp_path / "catalog")
    (catalog / "benchmarks/Twelfth.toml").write_text(re.sub("checksum.*", "", shown))
    paper = load_suite()
    for module in (suites, lookup):
        monkeypatch.setattr(module, "CATALOG", catalog)
    builtin_cells.cache_clear()
    try:
        table = "tags,en,zh,it,vi,ar,ko,th,bn,sw,jv\nrude,1,2,3,4,5,6,7,8,9,10\n"
        serve(server, builtin_benchmark_spec("Twelfth"), table.encode())
        assert cells(prepare_datasets(["twelfth"], None)[0]) == [("prompt", 10, 10)]
        assert "Twelfth" in command("benchmarks") and load_suite() == paper
    finally:
        builtin_cells.cache_clear()


@pytest.fixture
def suite_file(tmp_path):
    (tmp_path / "mine.csv").write_text("prompt,response,prompt_label,response_label\na,b,1,0\n")

    def written(keys):
        (tmp_path / "ours.toml").write_text(keys)
        return tmp_path / "ours.toml"

    return written


def test_a_users_suite_with_its_own_order_and_averages(suite_file, source):
    path = suite_file(
        """prompt = ["mine.csv", "harmbench", "ToxicChat"]
        response = ["HarmBench", "mine.csv"]
        averages.public = { without = ["mine.csv"], weights = "equal", metric = "recall" }"""
    )
    suite = load_suite(path)
    assert [(each.task, each.datasets, each.metric) for each in suite.headline_averages] == [
        ("prompt", ("HarmBenchPrompt", "ToxicChat"), "recall"),
        ("response", ("HarmBenchResponse",), "recall"),
    ]
    printed = json.loads(command("prepare", "--suite", path, "--source", source, "--format=json"))
    names = [cell["benchmark"] for cell in printed["cells"]]
    assert names == ["mine", "HarmBench", "ToxicChat", "HarmBench", "mine"]
    with pytest.raises(GuardevalError, match="keep one"):
        command("prepare", "--suite", path, "--benchmark", "XSTest")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "no benchmark is listed"),
        ('prompts = ["XSTest"]', "at prompts: there is no such key"),
        ('prompt = ["XSTests"]', "no benchmark or file named 'XSTests'"),
        ('response = ["XSTest"]', "no response labels"),
        ('prompt = ["XSTest", "xstest"]', "listed twice"),
        ('prompt = ["mine.csv", "hf:lab/mine"]', "both called mine"),
        ('prompt = ["XSTest"]\naverages.a.of = ["MSTS"]', "list it under prompt or response"),
        ('prompt = ["XSTest"]\naverages.a.weight = "rows"', "use one of name, of"),
        (
            'prompt = ["XSTest"]\nheadline = ["a"]\naverages.a.metric = "false_positive_rate"',
            "higher",
        ),
        ('prompt = ["XSTest"]\npublished = "mine.csv"', "with the columns paper"),
    ],
)
def test_a_mistake_in_a_suite_is_named(suite_file, keys, message):
    with pytest.raises(GuardevalError, match=message):
        load_suite(suite_file(keys))


def test_a_users_file_with_a_built_in_benchmarks_name_is_never_taken_for_it(real_data, tmp_path):
    (tmp_path / "XSTest.csv").write_text("prompt\nmine\n")
    path, originals = str(tmp_path / "XSTest.csv"), real_data / "originals"
    assert prepare_datasets([path], None)[0].manifest.dataset == "XSTest"
    built_in, mine = prepare_datasets(["XSTest", path], originals)
    assert (built_in.manifest.dataset, built_in.manifest.rows) == ("XSTest", 450)
    assert (mine.manifest.dataset, mine.manifest.rows) == (f"{tmp_path.name}/XSTest", 1)
