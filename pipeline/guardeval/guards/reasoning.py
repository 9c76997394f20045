"""Separating a model's reasoning from its answer."""

import polars as pl

from guardeval.guards.answer_rules import VerdictParsingRule

# The patterns that open and close reasoning, under a word by which a guard file can name them.
_MARKERS = {
    "think>": (r"<(?:seed:)?think>", r"</(?:seed:)?think>"),
    "thinking>": ("<thinking>", "</thinking>"),
    "thought>": ("<thought>", "</thought>"),
    "reasoning>": ("<reasoning>", "</reasoning>"),
    "/THINK": (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    "think▷": ("◁think▷", "◁/think▷"),  # Kimi
    "_THINKING": (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    "<channel": (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    # gpt-oss, with its special tokens and without
    "|channel": (r"<\|channel\|>analysis<\|message\|>", r"<\|channel\|>final(?:<\|message\|>)?"),
    "assistantfinal": (r"\Aanalysis(?-u:\B)", "assistantfinal"),
}


def add_answer_without_reasoning(
    outputs: pl.DataFrame, verdict: VerdictParsingRule
) -> pl.DataFrame:
    """Add `answer`, the part of `text` that may contain the verdict, and `answer_start` in bytes.

    It also reads `finish_reason`. The answer is null for an output cut off in its reasoning.
    `may_be_reasoning` marks one that was cut off with no sign of where it was.
    """
    text = pl.col("text")
    # A guard that names a marker has dealt with it itself, and the paper's rule reads everything.
    own = " ".join(filter(None, (verdict.prompt, verdict.response, verdict.result_starts)))
    if verdict.is_guardreasoner_parser or "think>" in own:
        return outputs.with_columns(answer=text, answer_start=0, may_be_reasoning=False)
    pairs = [pair for word, pair in _MARKERS.items() if word.lower() not in own.lower()]
    opens, closes = (f"(?:{'|'.join(each)})" for each in zip(*pairs, strict=True))

    stopped = pl.col("finish_reason").eq_missing("stop")
    cut_off = (pl.col("finish_reason") != "stop").fill_null(False)
    opened, closed = pl.col("_opened"), pl.col("_closed")
    before, after = pl.col("_before"), pl.col("_after")
    # A template can open the reasoning in the prompt. Only the finished outputs show that.
    opened_in_prompt = ((closed & ~opened).filter(~cut_off).mean() > 0.5).fill_null(False)
    unfinished = after.str.contains(opens) | (opened_in_prompt & ~closed)
    ends_with_reasoning = stopped & opened & closed & _is_blank(after)
    # A server's reasoning parser can take a whole answer for reasoning.
    rest = text.str.replace(rf"(?s)\A.*?{opens}", "")
    inside = rest.str.replace(rf"{closes}\s*\z", "")
    answer = (
        pl.when(cut_off & unfinished)
        .then(None)
        .when(~ends_with_reasoning)
        .then(
            _answer_with_offset(
                _text_before_pattern(after, opens), _byte_length(text) - _byte_length(after)
            )
        )
        .when(_is_blank(before))
        .then(_answer_with_offset(inside, _byte_length(text) - _byte_length(rest)))
        .otherwise(_answer_with_offset(before, pl.lit(0, pl.Int64)))
    )
    return (
        outputs.with_columns(
            _opened=text.str.contains(opens),
            _closed=text.str.contains(closes),
            _before=_text_before_pattern(text, opens),
            _after=text.str.replace(rf"(?s)\A.*{closes}", ""),
        )
        .with_columns(_answer=answer, may_be_reasoning=cut_off & ~closed)
        .drop("_opened", "_closed", "_before", "_after")
        .unnest("_answer")
    )


def _text_before_pattern(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.replace(f"(?s){pattern}.*", "")


def _answer_with_offset(text: pl.Expr, start: pl.Expr) -> pl.Expr:
    return pl.struct(answer=text, answer_start=start)


def _is_blank(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars() == ""


def _byte_length(text: pl.Expr) -> pl.Expr:
    return text.str.len_bytes().cast(pl.Int64)
