"""Merging small parts must never lose a row, nor hide one from a reader."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import polars as pl
import pytest

from guardeval.store import parts
from guardeval.store.parts import read_parts, write_part_and_merge_small_parts
from guardeval.store.schema import GENERATIONS, Generation


@pytest.fixture(autouse=True)
def small_merges(monkeypatch):
    monkeypatch.setattr(parts, "PARTS_IN_A_MERGE", 8, raising=False)


def write(folder, keys):
    for key in keys:
        write_part_and_merge_small_parts(
            folder, pl.DataFrame([asdict(Generation(str(key), "text"))], GENERATIONS)
        )


def keys_in(folder):
    return sorted(map(int, read_parts(folder)["key"]))


def files_in(folder):
    return sorted(folder.glob("*.parquet"))


def test_a_long_run_leaves_few_parts(tmp_path):
    write(tmp_path, range(34))
    assert len(files_in(tmp_path)) == 4 + 2
    assert sorted(pl.read_parquet(files_in(tmp_path))["key"].cast(int)) == list(range(34))


def test_an_earlier_releases_parts_are_merged_and_a_damaged_one_is_kept(tmp_path, capsys):
    for key in range(24):
        row = pl.DataFrame([{"key": str(key), "text": "old"}], schema=GENERATIONS)
        row.drop("error_kind").write_parquet(tmp_path / f"0-{key:02}.parquet")
    (tmp_path / "0-00.parquet").write_bytes(b"PAR1 cut")
    write(tmp_path, [24])
    assert len(files_in(tmp_path)) < 8
    assert keys_in(tmp_path) == list(range(1, 25))
    assert capsys.readouterr().err.count("0-00.parquet is damaged") == 1


def test_a_reader_finds_the_rows_that_are_merged_after_it_listed_them(tmp_path, monkeypatch):
    write(tmp_path, range(7))
    scan = pl.scan_parquet

    def merge_first(*arguments, **options):
        monkeypatch.setattr(pl, "scan_parquet", scan)
        write(tmp_path, [7])
        return scan(*arguments, **options)

    monkeypatch.setattr(pl, "scan_parquet", merge_first)
    assert keys_in(tmp_path) == list(range(8))


def test_a_merge_that_cannot_be_written_deletes_nothing(tmp_path, monkeypatch):
    write(tmp_path, range(7))
    write_parquet = parts.write_parquet

    def room_for_one_row(frame, path):
        if frame.height > 1:
            raise OSError("No space left on device")
        write_parquet(frame, path)

    monkeypatch.setattr(parts, "write_parquet", room_for_one_row)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path, [7])
    assert keys_in(tmp_path) == list(range(8))


def test_readers_see_every_saved_row_while_several_writers_merge(tmp_path, capsys):
    saved = []

    def work(keys):
        for key in keys:
            write(tmp_path, [key])
            saved.append(key)

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(work, range(first, 120, 3)) for first in range(3)]
        while not all(each.done() for each in writers):
            before = set(saved)
            assert before <= set(keys_in(tmp_path))
    assert keys_in(tmp_path) == sorted(saved) == list(range(120))
    assert len(files_in(tmp_path)) < 60 and "damaged" not in capsys.readouterr().err
