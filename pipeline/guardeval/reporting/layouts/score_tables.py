"""One run's tables."""

import json
from collections.abc import Sequence
from dataclasses import replace

from guardeval.reporting.formats.table import (
    NOTHING,
    Table,
    TableEntry,
    format_interval,
    format_number,
    format_with_interval,
)
from guardeval.reporting.layouts.result_tables import all_tables_in_order, lay_out_result_tables
from guardeval.reporting.layouts.sections import (
    SECTIONS,
    CellOrAverage,
    main_metric_value_as_table_entry,
    name_starred_if_incomplete,
    result_display_name,
    run_name_with_function_version,
)
from guardeval.reporting.layouts.threshold_tables import best_threshold_at_fpr_tables
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.figures import METRICS, RATES, Figure, Metric
from guardeval.scoring.results.scores import Scores

Measures = dict[str, tuple[str, str]]  # by heading: a cell's field, and its number format
_COUNTS = {name: (name.lower(), ",") for name in ("Rows", "Unparsed", "Errors", "Missing")}
_SECONDARY = {
    "Acc.": ("accuracy", ".1f"),
    "AUPRC": ("auprc", ".1f"),
    "AUROC": ("auroc", ".1f"),
    "ECE": ("calibration_error", ".1f"),
    "Tokens": ("mean_output_tokens", ".0f"),
    "Cut": ("cut_off", ","),
}


def score_tables(scores: Scores) -> list[Table]:
    """Give every main figure first, then what options asked for, and then the other measures."""
    first, groups, after = list[Table](), list[Table](), list[Table]()
    model = "" if scores.model.rpartition("/")[2] in scores.run else f" ({scores.model})"
    for section in SECTIONS:
        title = section.title([scores])
        parts = [
            (
                f"{title}: {run_name_with_function_version(scores.run, scores)}{model}",
                section.score_lines([scores]),
            )
        ]
        parts += [
            (f"{title}, by {by}", lines) for by, lines in section.lines_by_group_column([scores])
        ]
        notes = section.main_notes([scores])
        minor = section.notes([scores], lambda note: note.secondary)
        minor = [note for note in minor if note not in notes]
        for name, lines in parts:
            shown = first if lines is parts[0][1] else groups
            cells = [cell for line in lines for cell in line.cell_results.values()]
            is_sample = any(cell.is_labelled_sample for cell in cells)
            if results := [line.results[0] for line in lines]:
                shown.append(_main_metric_table(name, results, () if is_sample else notes))
            if is_sample:  # its rates are the result, so they come before the notes
                table = recall_precision_fpr_prevalence_table(
                    f"{name} (estimates for all rows)", cells
                )
                shown.append(replace(table, notes=notes))
            rates = () if is_sample else RATES
            after.append(secondary_metrics_table(f"{name} (other measures)", cells, minor, rates))
    return [
        *first,
        *all_tables_in_order(lay_out_result_tables([scores], lambda table: table.near_top)),
        *groups,
        *best_threshold_at_fpr_tables(scores),
        *all_tables_in_order(lay_out_result_tables([scores], lambda table: not table.near_top)),
        *(table for table in after if table.headings[1:]),
    ]


def secondary_metrics_table(
    title: str,
    cells: Sequence[CellScore],
    notes: Sequence[str] = (),
    rates: Sequence[Metric] = RATES,
) -> Table:
    columns = _rate_columns(cells, rates) | _format_cell_fields_as_columns(cells, _SECONDARY)
    return Table.from_columns(title, map(name_starred_if_incomplete, cells), columns, notes)


def recall_precision_fpr_prevalence_table(title: str, cells: Sequence[CellScore]) -> Table:
    columns = _rate_columns(cells, ("recall", "precision", "false_positive_rate"))
    columns["Prevalence"] = [format_with_interval(cell.figures["prevalence"]) for cell in cells]
    return Table.from_columns(title, map(name_starred_if_incomplete, cells), columns)


def _rate_columns(cells: Sequence[CellScore], rates: Sequence[Metric]) -> dict[str, list[str]]:
    return {
        METRICS[rate].title: [format_with_interval(cell.figure_for_metric(rate)) for cell in cells]
        for rate in rates
    }


def provenance_facts(scores: Scores) -> dict[str, str]:
    """Give the facts that a paper's appendix needs, by name. Unknown ones are left out."""
    known = scores.provenance
    facts = {
        "Model": scores.model,
        "Revision": known.revision,
        "Guard": scores.guard + (f" ({known.guard_source})" if known.guard_source else ""),
        "Suite": scores.suite.title if any(cell.in_suite for cell in scores.cells) else None,
        "Settings": ", ".join(
            f"{name} {value if isinstance(value, str) else json.dumps(value)}"
            for name, value in known.settings.items()
        ),
        "Hardware": "; ".join(known.hardware),
        "Number format": ", ".join(known.precisions),
        "Versions": ", ".join(f"{name} {' and '.join(v)}" for name, v in known.versions.items()),
        "Requests": f"{known.requests:,}",
        "Prompt tokens": format_number(known.prompt_tokens, ","),
        "Output tokens": format_number(known.output_tokens, ","),
        "Seconds starting, all workers": format_number(known.startup_seconds, ",.1f"),
        "Seconds generating, all workers": format_number(known.generation_seconds, ",.1f"),
    }
    return {name: text for name, text in facts.items() if text and text != NOTHING}


def provenance_table(scores: Scores) -> Table:
    facts, citations = provenance_facts(scores), scores.provenance.citations
    return Table.from_columns(
        "How this run was made", facts, {scores.run: [*facts.values()]}, citations
    )


def _main_metric_table(title: str, results: Sequence[CellOrAverage], notes: Sequence[str]) -> Table:
    """Lead with F1. Where some figure is another metric, a column names each one's."""
    metrics = [
        "" if each.figure.value is None else METRICS[m].title if (m := each.main_metric) else "Mean"
        for each in results
    ]
    heading, *others = set(metrics) - {""} or {"F1"}
    by_draw = [each.f1_by_draw or [] for each in results]
    cells = [each for each in results if isinstance(each, CellScore)]
    unjudged = [cell for cell in cells if cell.unjudged]
    flag_rates = [format_with_interval(each.figures.get("flag_rate", Figure())) for each in results]
    counts = {"Flagged": ("flagged", ",")} if any(c.flagged and not c.weight for c in cells) else {}
    counts |= {"Labelled": ("labelled", ",")} if any(c.labelled for c in unjudged) else {}
    columns: dict[str, Sequence[str | TableEntry]] = {
        "Metric": metrics if others else [],
        "Score" if others else heading: list(map(main_metric_value_as_table_entry, results)),
        "95% interval": [format_interval(each.figure.low, each.figure.high) for each in results],
        "F1 by draw": [
            format_interval(min(each, default=None), max(each, default=None)) for each in by_draw
        ],
        "Flag rate": flag_rates if unjudged else [],
        **_format_cell_fields_as_columns(results, counts | _COUNTS),
    }
    # With flag rates the table is wide already, so it shows these counts only if there are any.
    for heading in ("Unparsed", "Errors", "Missing") if unjudged else ("Missing",):
        if not any(getattr(cell, heading.lower()) for cell in cells):
            del columns[heading]
    return Table.from_columns(title, map(result_display_name, results), columns, notes)


def _format_cell_fields_as_columns(
    results: Sequence[CellOrAverage], measures: Measures
) -> dict[str, list[str]]:
    return {
        heading: [
            format_number(getattr(e, field), style) if hasattr(e, field) else "" for e in results
        ]
        for heading, (field, style) in measures.items()
    }
