import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.errors import GuardevalError
from guardeval.store.files import atomic_write
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import Generation
from tests.conftest import guardeval

VERSION_1 = Path(__file__).with_name("run-v1")
OUTCOMES = st.lists(
    st.tuples(st.sampled_from("abc"), st.none() | st.text(), st.sampled_from([None, 512, 1024])),
    max_size=12,
)


@given(OUTCOMES, st.randoms(use_true_random=False))
def test_each_key_reads_as_its_best_generation_however_the_parts_were_cut(outcomes, rng):
    written = [
        Generation(
            key,
            text,
            error=None if text is not None else "no",
            context_length=context,
            finished_at=at,
        )
        for at, (key, text, context) in enumerate(outcomes)
    ]

    def merit(each):
        age = each.finished_at if each.error else -each.finished_at
        return not each.error, each.context_length or 1e9, age

    best = {each.key: (each.text, each.finished_at) for each in sorted(written, key=merit)}
    rng.shuffle(written)
    with tempfile.TemporaryDirectory() as path:
        folder = RunFolder(Path(path, "a [run]=1"))
        while written:
            cut = rng.randint(1, len(written))
            folder.add_generations(written[:cut])
            written = written[cut:]
        read = folder.read_generations().select("key", "text", "finished_at").rows()
    assert sorted(read) == sorted((key, *rest) for key, rest in best.items())


def test_a_write_that_fails_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "file") as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_stored_run_of_version_1_scores_as_it_did(tmp_path):
    run = shutil.copytree(VERSION_1, tmp_path / "run")
    then = json.loads((VERSION_1 / "scores.json").read_text())
    now = json.loads(guardeval("score", run, "--format", "json").stdout)
    assert len(then["cells"]) == 14
    for table in ("cells", "averages"):
        for old, new in zip(then[table], now[table], strict=True):
            kept = {name: old[name] for name in old if not name.endswith(("_low", "_high"))}
            assert {name: new[name] for name in kept} == pytest.approx(kept)


def test_a_run_from_a_newer_version_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(GuardevalError, match=r"format version 99.*upgrade guardeval"):
        RunFolder(tmp_path).read_record()
