"""A user's benchmark is more than its file's stem."""

import pytest

from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError


def write(path, text=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text or f"prompt\n{path}\n")
    return str(path)


@pytest.mark.parametrize(
    "names",
    [
        {"en/test.csv": "en/test", "de/test.csv": "de/test", "de/dev.csv": "dev"},
        {"old/en/test.csv": "old/en/test", "new/en/test.csv": "new/en/test"},
        {"en/a.csv": "en/a.csv", "en/A.tsv": "en/A.tsv"},
    ],
)
def test_files_of_one_stem_become_benchmarks_with_their_own_names(tmp_path, names):
    paths = [write(tmp_path / file) for file in names]
    datasets = prepare_datasets(paths, None)
    assert [each.manifest.benchmark for each in datasets] == list(names.values())
    assert [each.manifest.dataset for each in datasets] == list(names.values())
    assert [each.read_rows()["prompt"].item() for each in datasets] == paths


def test_a_file_given_twice_is_one_benchmark_that_can_take_a_longer_name(tmp_path):
    path = write(tmp_path / "de/test.csv")
    (dataset,) = prepare_datasets([path, f"{tmp_path}/de/../de/test.csv"], None)
    assert (dataset.origin, dataset.manifest.dataset) == (path, "test")
    assert (*dataset.names[:2], dataset.names[-1]) == ("test", "de/test", path)
    renamed = dataset.with_name("de/test")
    assert (renamed.manifest.benchmark, renamed.origin) == ("de/test", path)
    assert renamed.manifest.fingerprint == dataset.manifest.fingerprint


def test_an_edit_keeps_the_origin_and_another_split_or_toml_file_changes_it(tmp_path):
    def origin(name, keys):
        return prepare_datasets([write(tmp_path / name, f'file = "a.csv"\n{keys}')], None)[0].origin

    write(tmp_path / "a.csv", "prompt,split\none,dev\ntwo,test\n")
    first = origin("a.toml", 'split = "dev"')
    write(tmp_path / "a.csv", "prompt,split\nuno,dev\ntwo,test\n")
    assert origin("a.toml", 'split = "dev"\nlabels.harmful = "bad"') == first
    assert len({first, origin("a.toml", 'split = "test"'), origin("b.toml", 'split = "dev"')}) == 3


def test_two_revisions_of_a_hub_dataset_are_refused_before_any_download(server):
    with pytest.raises(GuardevalError, match="two revisions"):
        prepare_datasets(["lab/chats@v1", "hf:lab/chats@v2"], None)
    assert server.requests == []
