"""What has been verified about each built-in guard. tests/guards/test_evidence.py backs it."""

from functools import cache
from pathlib import Path

from guardeval.toml_tables import TomlTable, read_toml, validate_toml_table

_FILE = Path(__file__).parents[1] / "catalog" / "guard-evidence.toml"


class GuardVerificationEvidence(TomlTable):
    """Each text says what the guard was checked against. A missing one is a missing mark."""

    request: str | None = None  # its messages equal those that its makers' code builds
    outputs: str | None = None  # its parser read outputs of the real model
    published: str | None = None  # a published figure was reproduced
    weights: str | None = None  # it ran on the real weights
    architectures: tuple[str, ...] = ()  # of its models, as config.json names them
    caveat: str | None = None


@cache
def evidence_by_guard() -> dict[str, GuardVerificationEvidence]:
    return {
        name: validate_toml_table(GuardVerificationEvidence, keys, _FILE)
        for name, keys in read_toml(_FILE).items()
    }
