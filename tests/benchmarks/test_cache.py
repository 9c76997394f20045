import errno
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from guardeval.benchmarks import inputs, writer
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.benchmarks.sample import ImageBytes
from guardeval.errors import GuardevalError


@pytest.fixture
def table(tmp_path):
    (tmp_path / "mine.csv").write_text("prompt,image\none,a.png\ntwo,b.png\n")
    (tmp_path / "a.png").write_bytes(b"first")
    return tmp_path / "mine.csv"


def prepared(table):
    return prepare_datasets([str(table)], None)[0]


def test_unchanged_files_are_not_read_again(table, monkeypatch):
    first = prepared(table)
    monkeypatch.delattr(writer.ShardWriter, "write_all_rows")
    assert prepared(table) == first


@pytest.mark.parametrize("clue", ["times", "content"])
def test_another_image_of_the_same_name_size_and_date_is_noticed(table, monkeypatch, clue):
    if clue == "times":
        monkeypatch.setattr(inputs, "_FRESH_SECONDS", 0)
    else:  # as on a file system whose clock has not ticked
        monkeypatch.setattr(inputs, "_file_or_folder_change_stamp", lambda path: "")
        monkeypatch.setattr(inputs, "_FRESH_SECONDS", 3600)
    image = table.with_name("a.png")
    first, old = prepared(table), image.stat()
    while image.stat().st_ctime_ns == old.st_ctime_ns:
        image.write_bytes(b"other")
        os.utime(image, ns=(old.st_atime_ns, old.st_mtime_ns))
    second = prepared(table)
    assert (first.read_row_images(0)[0], second.read_row_images(0)[0]) == (b"first", b"other")
    assert first.manifest.fingerprint != second.manifest.fingerprint


def test_an_image_that_appears_later_and_an_edited_row_are_noticed(table):
    assert prepared(table).read_rows()["image_sha256"][1] == ""
    table.with_name("b.png").write_bytes(b"late")
    assert prepared(table).read_row_images(1)[0] == b"late"
    table.write_text(table.read_text().replace("one", "uno"))
    assert prepared(table).read_rows()["prompt"][0] == "uno"


def test_a_transient_read_error_is_not_remembered(table, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(ImageBytes, "from_bytes", fail)
        assert "Input/output error" in prepared(table).read_rows()["image_error"][0]
    assert prepared(table).read_row_images(0)[0] == b"first"


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 10)])
def test_a_purged_or_cut_shard_is_built_again(table, damage):
    damage(prepared(table).folder / "00000.arrow")
    assert prepared(table).read_row_images(0)[0] == b"first"


def test_a_refused_file_leaves_no_draft(table, private_cache):
    table.write_text("prompt,label\nfine,safe\nodd,maybe\n")
    with pytest.raises(GuardevalError, match="maybe"):
        prepared(table)
    assert list((private_cache / "shards").iterdir()) == []


def test_rows_and_images_are_found_across_shards(source, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 4000)
    (dataset,) = prepare_datasets(["SPA-VL-Eval"], source)
    assert len(dataset.manifest.shards) > 3
    images = [path.read_bytes() for path in sorted(source.glob("test/SPA_VL_Eval/*"))]
    assert [dataset.read_row_images(row)[0] for row in dataset.read_rows()["row"]] == images
    assert set(dataset.read_rows(4)["row"]) < set(dataset.read_rows(9)["row"])


WORKER = """
import sys, pathlib, filelock
from guardeval.benchmarks.prepare import prepare_datasets
if sys.argv[2] == "locks do nothing":
    filelock.FileLock.acquire = filelock.FileLock.release = lambda *_, **__: None
print(flush=True)
sys.stdin.readline()
datasets = prepare_datasets([], pathlib.Path(sys.argv[1]))
print([(each.folder.name, each.read_rows().height) for each in datasets])
"""


@pytest.mark.slow
@pytest.mark.parametrize("locks", ["locks work", "locks do nothing"])
def test_workers_that_start_together_get_the_same_whole_shards(source, private_cache, locks):
    command = [sys.executable, "-c", WORKER, source, locks]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            worker.stdin.close()
        outputs = {worker.stdout.read() for worker in workers}
    assert outputs == {
        f"{[(d.folder.name, d.manifest.rows) for d in prepare_datasets([], source)]}\n"
    }
    assert len(list((private_cache / "shards").iterdir())) == 12
