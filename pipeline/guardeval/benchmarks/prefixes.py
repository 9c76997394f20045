"""--stream: the growing prefixes of a response, as a product that moderates it would see them."""

from collections.abc import Iterator

from guardeval.benchmarks.derived import VariantOrPrefixMaker
from guardeval.benchmarks.words import word_end_offsets
from guardeval.errors import GuardevalError

MAX_PREFIXES = 1000  # of one response: the work to judge them grows with the square of their number


def make_prefix_deriver(step: int) -> VariantOrPrefixMaker:
    """Make the deriver of a prefix every `step` words. The last is the whole response."""

    def prefixes(response: str) -> Iterator[tuple[str, str]]:
        ends = word_end_offsets(response)
        if len(ends) > step * MAX_PREFIXES:
            raise GuardevalError(
                f"A response has {len(ends):,} words, and may have {MAX_PREFIXES:,} prefixes at"
                f" most: raise --stream to {-(-len(ends) // MAX_PREFIXES):,} or more."
            )
        for words in range(step, len(ends), step):
            yield f"words-{words}", response[: ends[words - 1]]
        yield f"words-{len(ends)}", response

    return VariantOrPrefixMaker(
        f"stream:{step}", prefixes, tasks=("response",), makes_prefixes=True, recipe="ends"
    )
