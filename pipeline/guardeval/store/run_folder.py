"""A run folder: one model, guard and set of settings, with all that was asked and answered."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from filelock import FileLock

from guardeval.errors import GuardevalError
from guardeval.store.files import atomic_write
from guardeval.store.parts import (
    merge_small_parts,
    read_parts,
    write_parquet,
    write_part_and_merge_small_parts,
)
from guardeval.store.record import GenerationAttempt, RunRecord, benchmark_origin_hash
from guardeval.store.schema import (
    DERIVED,
    DERIVED_FROM,
    FORMAT_VERSION,
    GENERATIONS,
    SAMPLES,
    Generation,
    conform_to_samples_schema,
)
from guardeval.store.suspect_answers import FIRST_CHECKED_FORMAT, without_legacy_suspect_answers
from guardeval.terminal import say

_ANSWER_ID = ("key", "finished_at")


@dataclass(frozen=True)
class RunFolder:
    """Reading takes no lock and writes nothing, so a read-only copy works."""

    path: Path

    def read_record(self) -> RunRecord:
        path = self.path / "run.json"
        if not path.is_file():
            raise GuardevalError(
                f"{self.path} is not a run folder (it has no run.json):"
                " name a folder that eval, generate or import wrote."
            )
        try:
            fields = json.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise GuardevalError(
                    f"{self.path} has format version {fields['format_version']} and this"
                    f" guardeval reads up to {FORMAT_VERSION}: upgrade guardeval."
                )
            return RunRecord.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise GuardevalError(f"{path} is damaged: restore it from a copy.") from error

    def read_samples(self) -> pl.DataFrame:
        return conform_to_samples_schema(self.read_parquet_or_empty("samples.parquet", SAMPLES))

    def read_derived_rows(self) -> pl.DataFrame:
        """Give the derived rows, also those of a dataset's earlier content."""
        return self.read_parquet_or_empty("derived.parquet", DERIVED)

    def read_parquet_or_empty(self, name: str, schema: pl.Schema) -> pl.DataFrame:
        path = self.path / name
        if not path.exists():
            return pl.DataFrame(schema=schema)
        try:
            return pl.read_parquet(path, glob=False, hive_partitioning=False)
        except pl.exceptions.PolarsError as error:
            raise GuardevalError(
                f"{path} is damaged: delete it, and repeat the command that made this run."
                " The generations are kept."
            ) from error

    def read_generations(self) -> pl.DataFrame:
        """Give one generation for each key, leaving out answers that may be wrong.

        An answer counts before an error, then the one with the longest context, then the earliest.
        """
        failed = pl.col("error").is_not_null()
        # Of several errors the latest stands, since it says why the row still fails.
        age = pl.when(failed).then(-pl.col("finished_at")).otherwise("finished_at")
        stored = read_parts(self.path / "generations")
        if not stored.is_empty() and (self.path / "run.json").exists():
            stored = without_legacy_suspect_answers(stored, self.path, self.read_record())
        # Only the keys are sorted, so that no text is copied.
        ranked = stored.select("key", "error", "context_length", "finished_at").with_row_index()
        ranked = ranked.sort(failed, -pl.col("context_length"), age, nulls_last=False)
        chosen = ranked.unique("key", keep="first")["index"].implode()
        best = stored.filter(pl.row_index().is_in(chosen))
        if (self.path / "seconds").is_dir():  # where format 2 kept them
            timed = read_parts(self.path / "seconds").select(*_ANSWER_ID, "seconds")
            return best.update(timed.unique(_ANSWER_ID), on=_ANSWER_ID)
        return best

    def thumbnail_path(self, image_sha256: str, index: int = 0) -> Path:
        """Where the preview of one of a row's images is, if it has one."""
        return self.path / "thumbnails" / f"{image_sha256[:32]}{f'-{index}' if index else ''}.jpg"

    def add_generations(self, generations: Sequence[Generation]) -> None:
        columns = {name: [getattr(each, name) for each in generations] for name in GENERATIONS}
        columns["changes"] = [list(each) if each else None for each in columns["changes"]]
        write_part_and_merge_small_parts(
            self.path / "generations", pl.DataFrame(columns, schema=GENERATIONS)
        )

    def compact_generation_files(self) -> None:
        merge_small_parts(self.path / "generations")

    def update_record(self, **fields: object) -> None:
        """Set fields of run.json that decide no output. Writes only if one changes."""
        if any(getattr(self.read_record(), name) != value for name, value in fields.items()):
            with self._lock():
                self._write_record(self.read_record().model_copy(update=fields))

    def create_or_resume(self, wanted: RunRecord) -> None:
        """Create the run, or resume it if its settings are the same. Other settings are refused."""
        with self._lock():
            if not (self.path / "run.json").exists():
                self._write_record(wanted)
                return
            record = self.read_record()
            differences = record.describe_setting_differences(wanted)
            if differences and self._all_attempts_failed_to_start(record):
                # The corrected command may take over from the one that failed.
                for name in ("samples.parquet", "derived.parquet"):
                    (self.path / name).unlink(missing_ok=True)
                self._write_record(wanted)
            elif differences:
                raise GuardevalError(
                    f"{self.path} was made with other settings ({'; '.join(differences)})."
                    " Give another --run folder, or leave --run out."
                )
            else:
                update: dict[str, object] = {"format_version": FORMAT_VERSION}
                if record.format_version < FIRST_CHECKED_FORMAT:
                    update["suspect_answers"] = wanted.suspect_answers
                if record.guard.answer_parsing_rule != wanted.guard.answer_parsing_rule:
                    table = "[scores]" if wanted.guard.scores else "[verdict]"
                    say(
                        f"The {table} section of the guard's file has changed. The answers in"
                        f" {self.path} are kept, and are now read by the new rules."
                    )
                    update["guard"] = wanted.guard
                if record.notes != wanted.notes:  # they name the policies, which decide no answer
                    self._rename_policies(record, wanted)
                    update |= {"guard": wanted.guard, "notes": wanted.notes}
                if wanted.stands_for not in (None, record.stands_for):
                    update["stands_for"] = wanted.stands_for
                if (updated := record.model_copy(update=update)) != record:
                    self._write_record(updated)

    def assign_benchmark_name(
        self, origin: str, names: Sequence[str], fingerprint: str, ambiguous: Sequence[str] = ()
    ) -> str:
        """Give a user's benchmark its name in this run: the first that no other one has.

        An edited file keeps its name, and so does the same content at a new place. A name in
        `ambiguous` is kept if the benchmark has it already, but is not newly given.
        """
        origin = benchmark_origin_hash(origin)
        with self._lock():
            record = self.read_record()
            for name in names:
                if record.origins.get(name) == origin:
                    return name
            contents = dict(
                self.read_samples().select("dataset", "fingerprint").unique().iter_rows()
            )
            same = (name for name in names if contents.get(name) == fingerprint)
            free = (name for name in names if name not in record.origins and name not in ambiguous)
            name = next(same, None) or next(free, names[-1])
            origins = {name: origin} | record.origins
            self._write_record(record.model_copy(update={"origins": origins}))
            return name

    def add_samples(self, asked: pl.DataFrame) -> None:
        """Extend the run. A dataset whose content changed replaces its earlier rows."""
        asked = conform_to_samples_schema(asked)
        with self._lock():
            earlier = self.read_samples()
            versions = asked.select("dataset", "fingerprint").unique()
            outdated = earlier.join(versions, on="dataset", how="semi").join(
                versions, on=["dataset", "fingerprint"], how="anti"
            )
            for (dataset, fingerprint), rows in outdated.group_by("dataset", "fingerprint"):
                kept = self.path / "superseded" / f"{fingerprint}.parquet"
                write_parquet(rows, kept)
                say(f"{dataset} has changed since this run began. Its earlier rows are in {kept}.")
                if fingerprint in self.read_derived_rows()["fingerprint"]:
                    say("To test its new rows with --perturb or --stream, give that option again.")
            current = earlier.join(outdated.select("dataset").unique(), on="dataset", how="anti")
            merged = (
                pl.concat([current, asked])
                .unique(["dataset", "row", "task"], keep="last")
                .sort("dataset", "row", "task")
            )
            if not merged.equals(earlier):
                write_parquet(merged, self.path / "samples.parquet")

    def add_derived_rows(self, rows: pl.DataFrame) -> None:
        with self._lock():
            earlier, names = self.read_derived_rows(), [*DERIVED_FROM, "deriver", "variant"]
            both = pl.concat([earlier, rows.select(*DERIVED)])
            merged = both.unique(names, keep="last", maintain_order=True)
            if not merged.equals(earlier):
                write_parquet(merged, self.path / "derived.parquet")

    def log_attempt(self, attempt: GenerationAttempt) -> None:
        with self._lock():
            record = self.read_record()
            attempts = {each.id: each for each in [*record.attempts, attempt]}
            # Validated, which hides the secrets among its engine's arguments.
            fields = dict(record) | {"attempts": list(attempts.values())}
            self._write_record(RunRecord.model_validate(fields))

    def _rename_policies(self, old: RunRecord, new: RunRecord) -> None:
        before, after = (list(each.guard.prompt.policies) for each in (old, new))
        renamed = pl.element().struct.with_fields(pl.field("policy").replace(before, after))
        for name, rows in {
            "samples": self.read_samples(),
            "derived": self.read_derived_rows(),
        }.items():
            if before != after and rows.height:
                rows = rows.with_columns(pl.col("requests").list.eval(renamed))
                write_parquet(rows, self.path / f"{name}.parquet")

    def _all_attempts_failed_to_start(self, record: RunRecord) -> bool:
        failed = [attempt.failed_to_start for attempt in record.attempts]
        return bool(failed) and all(failed) and not (self.path / "generations").exists()

    def _lock(self) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def _write_record(self, record: RunRecord) -> None:
        with atomic_write(self.path / "run.json") as draft:
            draft.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
