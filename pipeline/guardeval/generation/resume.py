"""Which run folder a job belongs in, and the settings under which its answers are stored."""

import re
from pathlib import Path

from guardeval.errors import GuardevalError
from guardeval.generation.settings import build_run_record
from guardeval.models.interface import DecodingSettings, Model
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.suspect_answers import find_suspect_answer_periods


def choose_new_or_resumed_run(
    model: Model, decoding: DecodingSettings, named: Path | None
) -> tuple[RunFolder, RunRecord]:
    """Give the model's folder and record, with the stored answers that must be generated again."""
    folder, record = _choose_run_folder_and_record(model, decoding, named)
    stored = _read_run_record_if_any(folder.path)
    if stored and stored.settings == record.settings:
        suspects = find_suspect_answer_periods(folder.path, stored)
        record.suspect_answers = list(filter(model.has_suspect_answers, suspects))
    return folder, record


def _choose_run_folder_and_record(
    model: Model, decoding: DecodingSettings, named: Path | None
) -> tuple[RunFolder, RunRecord]:
    """A run of 0.1.0 keeps the settings that it was stored with, and so its request keys."""
    if named and (stored := _read_run_record_if_any(named)):
        model.adopt_stored_server_address(stored)
    wanted = build_run_record(model, decoding)
    name = re.sub(r"[^\w.]+", "-", wanted.model).strip("-.")[:100]
    folder = RunFolder(named or Path("outputs", f"{name}-{wanted.settings_hash[:8]}"))
    own = _read_run_record_if_any(folder.path)
    if own and own.settings == wanted.settings:
        return folder, wanted
    for path in [named] if named else sorted(Path("outputs").glob(f"{name}-{'?' * 8}")):
        stored = _read_run_record_if_any(path)
        if stored and (
            stored.stands_for == wanted.settings_hash
            or model.can_resume_legacy_run(stored, wanted, named is not None)
        ):
            adopted = stored.model_dump(include={"settings", "hash_before_hiding"})
            adopted["stands_for"] = wanted.settings_hash
            return RunFolder(path), wanted.model_copy(update=adopted)
    return folder, wanted


def _read_run_record_if_any(path: Path) -> RunRecord | None:
    try:
        return RunFolder(path).read_record()
    except GuardevalError:
        return None  # if it is the job's own folder, claiming it tells what is wrong
