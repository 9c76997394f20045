"""Save a table that is in memory as a benchmark's files, which other processes can read too."""

import base64
import io
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain, count
from pathlib import Path
from typing import Any

from PIL import Image

from guardeval.benchmarks.identity import FRAME_ORIGIN, dataframe_cache_folder
from guardeval.benchmarks.inputs import file_sha256
from guardeval.benchmarks.shards import PreparedDataset
from guardeval.benchmarks.values import refuse_duplicate_columns
from guardeval.errors import GuardevalError
from guardeval.store.files import atomic_write
from guardeval.store.run_folder import RunFolder


def save_frames_and_list_benchmark_args(benchmarks: Any) -> list[str]:
    """Give what `--benchmark` takes for a name, a path or a frame, a list, or frames by name."""
    if isinstance(benchmarks, Mapping):
        return [_save_frame_as_benchmark(frame, str(name)) for name, frame in benchmarks.items()]
    is_several = isinstance(benchmarks, list | tuple | Set | Iterator)
    listed = [] if benchmarks is None else benchmarks if is_several else [benchmarks]
    names = chain(["frame"], (f"frame-{number}" for number in count(2)))
    return [
        str(b) if isinstance(b, str | Path) else _save_frame_as_benchmark(b, next(names))
        for b in listed
    ]


def refuse_replacing_unnamed_frame(datasets: Iterable[PreparedDataset], folder: RunFolder) -> None:
    """Refuse an unnamed frame that would replace another: nothing says that it is an edit."""
    for dataset in datasets:
        if re.fullmatch(FRAME_ORIGIN.format(r"frame(-\d+)?"), dataset.origin):
            stored = folder.read_samples().filter(dataset=dataset.manifest.dataset)
            if (stored["fingerprint"] != dataset.manifest.fingerprint).any():
                raise GuardevalError(
                    f"{folder.path} already has another unnamed data frame, which this one would"
                    ' replace: name it, as in evaluate(model, {"tickets": frame}).'
                )


def _save_frame_as_benchmark(frame: Any, name: str) -> str:
    if not name.strip(". ") or "/" in name:
        raise GuardevalError(f"A benchmark cannot be called {name!r}: name it as you would a file.")
    (folder := dataframe_cache_folder()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        draft = _write_frame_to_file(frame, Path(drafts))
        if not (rows := folder / f"{file_sha256(draft)[:32]}{draft.suffix}").exists():
            draft.replace(rows)
    definition = folder / rows.stem / f"{name}.toml"
    here = json.dumps(str(Path.cwd()), ensure_ascii=False)  # where the paths of its images start
    with atomic_write(definition) as draft:
        draft.write_text(f'file = "../{rows.name}"\nimages.folder = {here}\n', encoding="utf-8")
    return str(definition)


def _write_frame_to_file(frame: Any, folder: Path) -> Path:
    path = folder / "rows.parquet"
    if hasattr(frame, "write_parquet"):
        frame.write_parquet(path)
    elif hasattr(frame, "features") and hasattr(frame, "to_parquet"):
        frame.to_parquet(path)
    elif hasattr(frame, "notna"):  # a column of pandas may mix types, which Parquet's cannot
        path = path.with_suffix(".jsonl")
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        refuse_duplicate_columns(map(str, frame.columns), "The data frame")
        with path.open("w") as file:
            for record in frame.astype(object).where(frame.notna(), None).to_dict("records"):
                print(json.dumps(record, default=_to_json_serializable), file=file)
    else:
        raise GuardevalError(
            f"A {type(frame).__name__} is no benchmark: give a name, a path, a pandas or polars "
            "DataFrame, or a `datasets.Dataset`."
        )
    return path


def _to_json_serializable(value: Any) -> Any:
    if isinstance(value, Image.Image):
        value.save(content := io.BytesIO(), "PNG")
        value = content.getvalue()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)
