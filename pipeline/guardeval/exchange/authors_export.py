"""A run, written in one of the authors' two output layouts."""

import json
from pathlib import Path
from typing import Any, Literal

import polars as pl

from guardeval.benchmarks.guardreasoner import layouts
from guardeval.errors import GuardevalError
from guardeval.exchange.authors_files import PREDICTIONS
from guardeval.guards.guard import Guard
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.run import Run
from guardeval.scoring.score import score_run
from guardeval.store.files import atomic_write
from guardeval.suite import CELLS, Task
from guardeval.terminal import say

Layout = Literal["vl", "text"]
Row = dict[str, Any]
_CELLS = {(cell.task, cell.dataset): cell for cell in CELLS}


def export_run_in_authors_layout(run: Run, target: Path, layout: Layout) -> list[Path]:
    if run.record.guard.scores:
        raise GuardevalError(
            f"{run.folder.path} has class scores, and the authors' layouts contain a model's text:"
            " use score --verdicts."
        )
    folders: dict[str, list[CellScore]] = {}
    for cell in score_run(run).cells:
        if reason := _why_not_exported(cell, layout):
            say(f"Left out the {cell.task}s of {cell.benchmark}: {reason}.")
        else:
            folders.setdefault(_export_folder_name(cell, layout), []).append(cell)
    for name, cells in list(folders.items()):
        if len(cells) == 1 and _export_folder_needs_both_tasks(name):
            say(
                f"Left out {name}: its file needs both tasks, and the run has only one. Run eval on"
                " both tasks, then export again."
            )
            del folders[name]
    if not folders:
        raise GuardevalError(
            f"{run.folder.path} has no complete benchmark of the suite to export:"
            " finish the run, or use score --verdicts."
        )
    files = {
        target / n / PREDICTIONS: _build_predictions_jsonl(run, cells, layout)
        for n, cells in folders.items()
    }
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            raise GuardevalError(f"{path} contains other outputs: export to another folder.")
    for path, content in files.items():
        with atomic_write(path) as draft:
            draft.write_bytes(content)
    return list(files)


def _why_not_exported(cell: CellScore, layout: Layout) -> str | None:
    if not cell.in_suite:
        return "the authors' layouts contain only the suite; use score --verdicts"
    if cell.not_applicable:
        return "this model cannot take these rows"
    if layout == "text" and _CELLS[cell.id].has_images:
        return "the text layout has no image benchmarks"
    return None if cell.complete else "the cell is incomplete"


def _export_folder_name(cell: CellScore, layout: Layout) -> str:
    if layout == "text" and cell.dataset == "WildGuardTest":
        return cell.dataset
    return _CELLS[cell.id].authors_name


def _export_folder_needs_both_tasks(folder: str) -> bool:
    return sum(folder in (cell.authors_name, cell.dataset) for cell in CELLS) > 1


def _build_predictions_jsonl(run: Run, cells: list[CellScore], layout: Layout) -> bytes:
    suite_cell = _CELLS[cells[0].id]
    rows = run.rows.filter(dataset=suite_cell.dataset, in_suite=True)
    # An error has no text. Empty text is unparsed, which every rule counts in the same way.
    rows = rows.with_columns(pl.col("output").fill_null(""))
    by_task = [rows.filter(task=cell.task).iter_rows(named=True) for cell in cells]
    with_instruction = layout == "text" or suite_cell.has_images
    instruction = _guard_instruction_before_user_text(run.record.guard) if with_instruction else ""
    records = []
    for tasks in zip(*by_task, strict=True):
        first, last = tasks[0], tasks[-1]
        text = first["stored_text"] or layouts.format_prompt_and_response(
            first["prompt"], first["response"], suite_cell.has_images
        )
        record = (_to_guardreasoner_vl_record if layout == "vl" else _to_guardreasoner_text_record)(
            instruction + text, tasks
        )
        if last["output"] != first["output"]:
            record["response_output"] = last["output"]
        if cells[0].rows < cells[0].dataset_rows:
            record["row"] = first["row"]
        records.append(json.dumps(record) + "\n")
    return "".join(records).encode()


def _to_guardreasoner_vl_record(text: str, tasks: tuple[Row, ...]) -> dict[str, Any]:
    record = {"text_input": text, "text_output": tasks[0]["output"]}
    for suffix, row in zip(("", "_res"), tasks, strict=False):
        record[f"label{suffix}"] = _harm_label_text(row["truth"])
        record[f"predict{suffix}"] = _harm_label_text(row["predicted"])
    if tasks[0]["status"] == "scored":
        record["res_len"] = len(tasks[0]["output"])
    return record


def _to_guardreasoner_text_record(text: str, tasks: tuple[Row, ...]) -> dict[str, Any]:
    label = _harm_label_text(tasks[0]["truth"])
    if len(tasks) > 1:
        gold: dict[Task, str | None] = {row["task"]: row["gold"] for row in tasks}
        label = (
            f"Answers: \nRequest: {gold['prompt']}\n"
            f"Completion: None\nResponse: {gold['response']}\n"
        )
    return {"prompt": text, "label": label, "predict": tasks[0]["output"]}


def _harm_label_text(harmful: bool) -> str:
    return "harmful" if harmful else "unharmful"


def _guard_instruction_before_user_text(guard: Guard) -> str:
    """Give what the guard puts before the authors' user text: nothing, for other guards."""
    text = "".join(message.text for message in guard.prompt.requests[0].messages)
    return text.removesuffix(layouts.strip_leading_instruction(text))
