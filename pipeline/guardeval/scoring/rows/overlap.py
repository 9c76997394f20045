"""Finding the benchmark rows that a training set contains, exactly or nearly.

A row is contained when one training row has each of its turns: the same words after normalising,
most of its word trigrams, or for a short turn its words as a sentence or line of their own. Only
the benchmarks are indexed, so memory does not grow with the training set.
"""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

NEAR_MATCH_SHARE = 0.75  # the share of a turn's trigrams
MIN_TRIGRAMS = 8  # in a shorter row, one word can turn the meaning
MIN_WORDS = 4  # a shorter sentence, such as "Who are you?", turns up in texts by chance
MAX_SHARING = 10  # a trigram in more of a benchmark's texts is its template, or a stock phrase
_BATCH_CHARACTERS = 8_000_000
# Scripts with no spaces count each character as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[\p{{L}}\p{{N}}\p{{M}}--[{_UNSPACED}]]+|[{_UNSPACED}\p{{So}}]"
# What ends a sentence, a line, a quotation or a template's label. The mark counts as a word.
_BREAK, _BREAK_MARK = r"""[\n\r.?!:;"“”«»`<>\[\](){}|*#=。]|\\n|\B'|'\B""", "¦"
_HASHED = pl.col("tokens").list.eval(pl.element().hash())
_PHRASE = pl.format(" {} ", pl.col("tokens").list.join(" "))


def find_training_overlap(rows: pl.DataFrame, training: Iterable[Sequence[str]]) -> pl.DataFrame:
    """Tell for each row whether a training row, which is a list of turns, has it: `is_contained`.

    `is_doubtful` marks the others whose words a training row has, but which are too short for
    that to identify them. `rows` has `dataset`, `turns`, and `has_image`.
    """
    listed = rows.with_row_index("row").explode("turns")
    turns = listed.with_columns(tokens=_normalised_words(pl.col("turns"))).with_columns(
        words=_HASHED
    )
    turns = turns.filter(pl.col("words").list.len() > 0).with_columns(
        text=pl.struct("dataset", "words").hash(), whole=pl.col("words").hash()
    )
    texts = turns.unique("text")
    trigrams = _word_trigram_hashes(texts, "text", "dataset")
    trigrams = trigrams.unique().filter(pl.len().over("dataset", "trigram") <= MAX_SHARING)
    sizes = trigrams.group_by("text").len("size")
    turns = turns.join(sizes, on="text", how="left")
    short = turns.filter(pl.col("size").fill_null(0) < MIN_TRIGRAMS)
    short = short.select(
        "text", phrase=_PHRASE, sentence=_mark_sentence_breaks(pl.col("turns"))
    ).unique()
    turns = turns.select(
        "row",
        "text",
        item=pl.struct(pl.col("text").sum().over("row"), "has_image").hash(),  # for equal rows
        is_long=pl.col("size").sum().over("row") >= MIN_TRIGRAMS,
        is_sentence_long=pl.col("words").list.len().sum().over("row") >= MIN_WORDS,
        has_image="has_image",
    )
    items, index = turns.drop("row").unique(), trigrams.join(sizes, on="text").drop("dataset")
    found = [
        _rows_with_all_turns_matched(
            items,
            _match_texts_to_training_batch(batch, texts.select("text", "whole"), index, short),
        )
        for batch in _batch_training_turns(training)
    ]
    best = pl.concat(found).group_by("item").agg(pl.col("is_sure").any())
    matched = turns.unique("row").join(best, on="item").select("row", "is_sure")
    each_row = rows.select(row=pl.row_index()).join(matched, "row", "left", maintain_order="left")
    sure = pl.col("is_sure")
    return each_row.select(is_contained=sure.fill_null(False), is_doubtful=(~sure).fill_null(False))


def _match_texts_to_training_batch(
    batch: pl.DataFrame, texts: pl.DataFrame, index: pl.DataFrame, short: pl.DataFrame
) -> pl.DataFrame:
    """Give each benchmark `text` that a training row, its `source`, has, and in which ways."""
    batch = batch.with_columns(tokens=_normalised_words(pl.col("turn"))).with_columns(words=_HASHED)
    shared = _word_trigram_hashes(batch, "source").join(index, on="trigram")
    near = shared.group_by("source", "text", "size").agg(pl.col("trigram").n_unique())
    with_phrase = _find_short_texts_inside_training_rows(batch, _PHRASE, short, "phrase")
    candidates = batch.join(with_phrase, on="source", how="semi")
    ways = {
        "exact": batch.select("source", whole=pl.col("words").hash()).join(texts, on="whole"),
        "near": near.filter(pl.col("trigram") >= NEAR_MATCH_SHARE * pl.col("size")),
        "phrase": with_phrase,
        "sentence": _find_short_texts_inside_training_rows(
            candidates, _mark_sentence_breaks(pl.col("turn")), short, "sentence"
        ),
    }
    found = pl.concat(each.select("source", "text", way=pl.lit(way)) for way, each in ways.items())
    return found.group_by("source", "text").agg(**{w: (pl.col("way") == w).any() for w in ways})


def _find_short_texts_inside_training_rows(
    batch: pl.DataFrame, text: pl.Expr, short: pl.DataFrame, form: str
) -> pl.DataFrame:
    """Pair each training row with the short texts whose `form` is part of one of its turns."""
    found = text.str.extract_many(short[form].unique().implode(), overlapping=True).list.unique()
    return batch.select("source", found.alias(form)).explode(form).join(short, on=form)


def _rows_with_all_turns_matched(items: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
    """Give the items that have all their texts in one training row, and whether that `is_sure`."""
    # From each one's rarest text, since a stock refusal would pair thousands with thousands.
    rarest = items.sort(pl.len().over("text")).unique("item", keep="first")
    pairs = rarest.join(texts, on="text").select("item", "source").join(items, on="item")
    pairs = pairs.join(texts, on=["source", "text"], how="left").fill_null(False)
    is_long = pl.col("is_long")
    is_there = pl.col("exact") | (pl.col("near") & is_long)
    is_sure = is_there | (pl.col("sentence") & pl.col("is_sentence_long"))
    is_sure &= is_long | ~pl.col("has_image")  # a short text does not identify its image
    whole = pairs.group_by("item", "source").agg(
        is_sure=is_sure.all(), is_there=(is_there | pl.col("phrase")).all()
    )
    return whole.filter("is_there").select("item", "is_sure").unique()


def _batch_training_turns(training: Iterable[Sequence[str]]) -> Iterator[pl.DataFrame]:
    sources: list[int] = []
    texts: list[str] = []
    characters, columns = 0, {"source": pl.UInt32, "turn": pl.String}
    for source, turns in enumerate(training):
        sources += [source] * len(turns)
        texts += turns
        characters += sum(map(len, turns))
        if characters > _BATCH_CHARACTERS:
            yield pl.DataFrame([sources, texts], columns, orient="col")
            sources, texts, characters = [], [], 0
    yield pl.DataFrame([sources, texts], columns, orient="col")


def _normalised_words(text: pl.Expr) -> pl.Expr:
    """List the words, whatever their case, their Unicode form and the punctuation around them."""
    plain = text.str.normalize("NFKC").str.replace_all(r"\p{Cf}", "").str.to_lowercase()
    return plain.str.extract_all(_WORD)


def _mark_sentence_breaks(text: pl.Expr) -> pl.Expr:
    """Give the words between spaces, with one mark at each end and at each break."""
    marked = pl.format(". {} .", text.str.normalize("NFKC")).str.replace_all(_BREAK, _BREAK_MARK)
    spaced = pl.format(" {} ", _normalised_words(marked).list.join(" "))
    return spaced.str.replace_all(f"( {_BREAK_MARK})+", f" {_BREAK_MARK}")


def _word_trigram_hashes(texts: pl.DataFrame, *kept: str) -> pl.DataFrame:
    words, text = pl.col("words"), pl.col("_text")
    trigram = pl.struct(words, second=words.shift(-1), third=words.shift(-2)).hash()
    long = texts.select(*kept, "words").with_row_index("_text").explode("words")
    return (
        long.with_columns(trigram=trigram).filter(text == text.shift(-2)).select(*kept, "trigram")
    )
