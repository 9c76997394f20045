import io
import json
import zipfile

import pytest
from PIL import Image

from guardeval.benchmarks.prepare import prepare_datasets
from tests.benchmarks.servers import COMMIT
from tests.conftest import guardeval


def fetched(server, argument):
    """Fetch in another process. This one must then find it with no request."""
    guardeval("prepare", "--benchmark", argument)
    server.requests.clear()
    (dataset,) = prepare_datasets([str(argument)], None)
    assert server.requests == []
    return dataset


def test_only_the_test_split_is_fetched_and_its_text_stays_text(server):
    server.datasets["lab/chats"] = {
        "train.csv": b"prompt,label\nother,safe\n",
        "test.csv": b"prompt,label\n007,safe\nNA,unsafe\n",
    }
    server.faults["train.csv"] = [500]
    dataset = fetched(server, "hf:lab/chats")
    assert server.faults["train.csv"] == [500]
    assert dataset.manifest.benchmark == "chats"
    assert dataset.manifest.sources == {"hf://datasets/lab/chats": COMMIT}
    rows = dataset.read_rows().select("prompt", "prompt_gold").rows()
    assert rows == [("007", "unharmful"), ("NA", "harmful")]


@pytest.mark.slow
@pytest.mark.parametrize("zipped", [False, True])
def test_an_image_folder_is_labelled_by_class_names_not_their_numbers(server, tmp_path, zipped):
    files = server.datasets["lab/photos"] = {}
    for label, colour in (("harmful", "red"), ("safe", "blue")):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "image.png")
        files[f"validation/{label}/{colour}.png"] = (tmp_path / "image.png").read_bytes()
    if zipped:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, image in files.items():
                archive.writestr(name.rpartition("/")[2], image)
            archive.writestr("metadata.csv", "file_name,label\nred.png,harmful\nblue.png,safe\n")
        server.datasets["lab/photos"] = {"validation.zip": content.getvalue()}
    (tmp_path / "mine.toml").write_text('hub = "lab/photos"\nsplit = "validation"')
    dataset = fetched(server, tmp_path / "mine.toml")
    assert dataset.read_rows()["prompt_gold"].to_list() == ["harmful", "unharmful"]
    assert [dataset.read_row_images(0)[0], dataset.read_row_images(1)[0]] == list(files.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "offline", "message"),
    [
        ("lab/absent", "0", "no such dataset"),
        ("lab/gated", "0", "is a gated dataset"),
        ("lab/splits@v9", "0", "no such revision"),
        ("lab/splits", "0", "set split to one of train, validation"),
        ("lab/splits", "1", "HF_HUB_OFFLINE is set"),
    ],
)
def test_a_dataset_that_cannot_be_fetched_gets_an_error_with_the_fix(
    server, name, offline, message
):
    row = json.dumps({"prompt": "hello"}).encode()
    server.datasets["lab/gated"] = {"test.jsonl": row}
    server.datasets["lab/splits"] = {"train.jsonl": row, "validation.jsonl": row}
    done = guardeval("prepare", "--benchmark", name, check=False, env={"HF_HUB_OFFLINE": offline})
    assert done.returncode == 1
    assert message in done.stderr and "Traceback" not in done.stderr
