import hashlib
import json
import subprocess
import sys
from itertools import takewhile
from urllib.parse import urlsplit

import pytest

from guardeval import retries
from guardeval.benchmarks.build import prepare_benchmark
from guardeval.benchmarks.lookup import builtin_benchmark_spec
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.benchmarks.sources.source import location_url, open_source
from guardeval.errors import GuardevalError
from tests.benchmarks.servers import COMMIT, blob_id

IMAGE_REPOSITORY = "yueliu1999/GuardReasoner-VLTest"


def path_of(place):
    return urlsplit(location_url(place)).path


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def file(server, source):
    real = builtin_benchmark_spec("ToxicChat")
    content = (source / real.file.name).read_bytes()
    server.files[path_of(real)] = content
    return real.model_copy(update={"checksum": hashlib.sha256(content).hexdigest()})


@pytest.mark.parametrize(
    "faults", [[], [429, 503], ["page"], ["cut", "no ranges"], ["cut", "page"]]
)
def test_a_transient_error_gives_the_same_rows_as_a_local_copy(server, source, file, faults):
    server.faults[file.file.name] = list(faults)
    manifest = prepare_benchmark(file).manifest
    assert manifest.verified and not server.faults[file.file.name]
    assert manifest.fingerprint == prepare_datasets(["ToxicChat"], source)[0].manifest.fingerprint


def test_a_cut_download_resumes_where_it_stopped_even_in_a_later_run(server, source, file):
    server.faults[file.file.name] = ["cut", 404]
    with pytest.raises(GuardevalError, match="HTTP 404"):
        prepare_benchmark(file)
    assert prepare_benchmark(file).manifest.rows == 12
    half = (source / file.file.name).stat().st_size // 2
    assert [r[2] for r in server.gets(file.file.name)] == [None, f"bytes={half}-", f"bytes={half}-"]


@pytest.mark.parametrize(("fault", "cause"), [("page", "error page"), (429, "HTTP 429")])
def test_a_permanent_error_is_refused_and_never_cached(server, file, private_cache, fault, cause):
    server.faults[file.file.name] = [fault] * retries.DOWNLOAD_ATTEMPTS
    with pytest.raises(GuardevalError, match=f"{cause}.*--source"):
        prepare_benchmark(file)
    assert not [path for path in (private_cache / "downloads").rglob("*") if path.is_file()]
    assert prepare_benchmark(file).manifest.rows == 12


def test_a_file_over_the_limit_is_refused_with_its_cause(file, monkeypatch):
    monkeypatch.setattr("guardeval.store.download._MAX_BYTES", 10)
    with pytest.raises(GuardevalError, match=r"Cannot download http\S+ \(it is over 0 MiB\)"):
        prepare_benchmark(file)


def test_other_rows_than_the_checksums_are_refused(file):
    with pytest.raises(GuardevalError, match="not the expected file"):
        prepare_datasets(["ToxicChat"], None)


def test_a_git_blob_id_serves_as_a_checksum(source, file):
    by_blob = file.model_copy(update={"checksum": blob_id((source / file.file.name).read_bytes())})
    assert prepare_benchmark(by_blob).manifest.rows == 12


def test_offline_mode_refuses_at_once_but_uses_what_is_prepared(server, file, monkeypatch):
    first = prepare_benchmark(file)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert prepare_benchmark(file) == first
    with pytest.raises(GuardevalError, match="HF_HUB_OFFLINE"):
        prepare_datasets(["SafeRLHF"], None)
    assert len(server.requests) == 1


def test_the_real_text_file_passes_its_checksum(server, real_data):
    file = builtin_benchmark_spec("XSTestResponse")
    server.files[path_of(file)] = (real_data / "benchmark" / file.file.name).read_bytes()
    assert prepare_datasets(["xstestresponse"], None)[0].manifest.cells[0].harmful == 78


def test_image_labels_need_the_right_counts_but_not_the_copys_checksum(server, real_data):
    file = builtin_benchmark_spec("HarmImageTest")
    records = json.loads((real_data / "benchmark" / file.file.name).read_bytes())
    server.files[path_of(file)] = json.dumps(records[1:]).encode()
    server.files[path_of(file.mirrors[-1])] = json.dumps(records).encode()
    assert open_source(file, (), None).origin == location_url(file.mirrors[-1])


DOWNLOAD = """
import sys
from guardeval.benchmarks.build import prepare_benchmark
from guardeval.benchmarks.lookup import builtin_benchmark_spec
for name, checksum in zip(sys.argv[1::2], sys.argv[2::2]):
    file = builtin_benchmark_spec(name).model_copy(update={"checksum": checksum})
    print(prepare_benchmark(file).manifest.model_dump_json())
print(sorted({"datasets", "huggingface_hub", "httpx2"} & set(sys.modules)))
"""


def download(source, *names):
    arguments = []
    for name in names:
        arguments += [name, blob_id((source / builtin_benchmark_spec(name).file.name).read_bytes())]
    command = [sys.executable, "-c", DOWNLOAD, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.fixture
def hub(server, source):
    """HarmImageTest's labels are at the third party only, and SPA-VL's on the Hub only."""
    images = source.glob("test/*/*")
    files = {str(path.relative_to(source)): path.read_bytes() for path in images}
    files["test/SPA_VL_Eval.json"] = (source / "SPA_VL_Eval.json").read_bytes()
    server.datasets[IMAGE_REPOSITORY] = files
    file = builtin_benchmark_spec("HarmImageTest")
    server.files[path_of(file.mirrors[-1])] = (source / file.file.name).read_bytes()
    return files


def test_hub_images_survive_faults_keep_their_bytes_and_then_need_no_network(server, source, hub):
    server.faults |= {"0003.jpg": [429], "0004.jpg": ["page"], "0005.jpg": ["cut"]}
    server.faults["0006.jpg"] = [500]
    names = ["HarmImageTest", "SPA-VL-Eval"]
    first = download(source, *names)
    assert first.returncode == 0, first.stderr[-3000:]
    assert not any(server.faults.values())
    manifests = first.stdout.splitlines()[:2]
    for manifest, local in zip(
        map(json.loads, manifests), prepare_datasets(names, source), strict=True
    ):
        assert manifest["fingerprint"] == local.manifest.fingerprint
        assert COMMIT in manifest["sources"].values()
        assert manifest["notes"] == []
    assert len(server.gets("0007.jpg")) == 1

    server.requests.clear()
    assert download(source, *names).stdout.splitlines() == [*manifests, "[]"]
    assert server.requests == []


def test_a_hub_folder_that_lacks_an_image_is_refused(source, hub):
    del hub["test/SPA_VL_Eval/0002.jpg"]
    assert "has 18 images of SPA-VL-Eval" in download(source, "SPA-VL-Eval").stderr


STEPS = """
import json, os, sys, urllib.request
from guardeval.benchmarks import identity, prepare as stage
from guardeval.benchmarks.lookup import builtin_benchmark_spec
name, checksum, steps = sys.argv[1:]
file = builtin_benchmark_spec(name).model_copy(update={"checksum": checksum})
identity.builtin_benchmark_spec = lambda _: file
for options in json.loads(steps):
    (dataset,) = stage.prepare_datasets([name], None, **options)
    rows = dataset.read_rows(options.get("limit"))["row"].to_list()
    usable = rows if options.get("with_images", True) else []
    print(json.dumps({
        "identity": [dataset.manifest.fingerprint, *dataset.read_rows()["image_sha256"]],
        "has_images": dataset.manifest.has_images,
        "notes": dataset.manifest.notes,
        "images": {row: dataset.read_row_images(row)[0].hex() for row in usable},
    }))
    urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/step").close()
"""


def prepare_in_steps(server, name, labels, *steps):
    """Prepare with each step's options, and add the paths that the server was asked for."""
    server.files["/step"] = b""
    command = [sys.executable, "-c", STEPS, name, blob_id(labels), json.dumps(steps)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    results = [json.loads(line) for line in done.stdout.splitlines()]
    requests = iter(server.requests)
    for result in results:
        result["asked"] = [r[1] for r in takewhile(lambda r: r[1] != "/step", requests)]
        result["fetched"] = {
            int(path[-8:-4]) for path in result["asked"] if path.endswith((".jpg", ".png"))
        }
    return results


def test_only_the_images_in_use_are_fetched_and_the_identity_is_the_same(server, source, hub):
    # The Hub lists no sha256 for a file outside LFS, as the server's PNG files are.
    hub["test/SPA_VL_Eval/0018.png"] = hub.pop("test/SPA_VL_Eval/0018.jpg")
    hub["test/SPA_VL_Eval/README.md"] = b"No image."
    steps = [{"with_images": False}, {"limit": 3}, {"limit": 2}, {"limit": 6}, {}, {"limit": 9}]
    results = prepare_in_steps(server, "SPA-VL-Eval", hub["test/SPA_VL_Eval.json"], *steps)
    text_only, three, two, six, whole, nine = results
    (local,) = prepare_datasets(["SPA-VL-Eval"], source)
    for result in results:
        assert result["identity"] == [
            local.manifest.fingerprint,
            *local.read_rows()["image_sha256"],
        ]
        assert result["has_images"] and result["notes"] == []
        assert all(
            image == local.read_row_images(int(n))[0].hex() for n, image in result["images"].items()
        )
    picked = {limit: set(local.read_rows(limit)["row"]) for limit in (3, 6, 19)}
    assert text_only["fetched"] == {18}
    assert three["fetched"] == picked[3] - {18}
    assert six["fetched"] == picked[6] - picked[3] - {18}
    assert whole["fetched"] == picked[19] - picked[6] - {18}
    assert two["asked"] == nine["asked"] == []


def test_the_hubs_images_pair_by_position_whatever_the_records_name(server, source, hub):
    records = json.loads(hub["test/SPA_VL_Eval.json"])
    records[1]["images"], records[4]["images"] = ["./SPA_VL_Eval/7001.jpg"], ["2.jpg"]
    labels = hub["test/SPA_VL_Eval.json"] = json.dumps(records).encode()
    (result,) = prepare_in_steps(server, "SPA-VL-Eval", labels, {})
    in_order = [hub[f"test/SPA_VL_Eval/{row:04}.jpg"].hex() for row in range(19)]
    assert list(result["images"].values()) == in_order
    assert "2 of 19 rows (row 1 names 7001.jpg and gets 0001.jpg)" in result["notes"][0]
