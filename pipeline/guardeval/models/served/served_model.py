"""Finding MODEL among a server's models, and checking that the replies keep coming from it."""

from pathlib import Path
from typing import Any

from guardeval.errors import GuardevalError


class ServedModelTracker:
    """The model is matched by name, even if the server lists only one."""

    def __init__(self, name: str, listing: Any, address: str, earlier: dict[str, Any]) -> None:
        """`listing` is the server's list of models, and `earlier` its facts stored in this run."""
        listed = listing if isinstance(listing, list) else []
        entries = {str(each.get("id")): each for each in listed if isinstance(each, dict)}
        names = {name, str(Path(name).expanduser().resolve())}
        # vLLM's `root` is what it loaded, where `id` is an alias.
        named = (
            each
            for field in ("id", "root")
            for each in entries.values()
            if str(each.get(field)).rstrip("/") in names
        )
        entry = next(named, {})
        self.id: str = entry.get("id", name)
        self.listed = list(entries)
        self.root, self.context = entry.get("root"), entry.get("max_model_len")
        self.is_vllm, self.is_sglang = (
            entry.get("owned_by") == each for each in ("vllm", "sglang")
        )
        # The name in its replies, which may be an alias. A resumed run must see the same one.
        self.answers_as: str | None = earlier.get("answers_as")
        self._address, self._earlier_root = address, earlier.get("loaded")
        self._aliases = {self.id} | {
            alias for alias, each in entries.items() if self.root and each.get("root") == self.root
        }

    def check_loaded_model_unchanged(self) -> None:
        if self.root and self._earlier_root not in (None, self.root):
            raise self._model_changed_error(f"serves {self.root} as {self.id}", self._earlier_root)

    def check_reply_names_same_model(self, answer: dict[str, Any]) -> None:
        replied = str(answer.get("model") or "") or self.answers_as
        self.answers_as = self.answers_as or replied
        if replied != self.answers_as and not {replied, self.answers_as} <= self._aliases:
            raise self._model_changed_error(f"answers as {replied}", self.answers_as)

    def model_name_mismatch_warning(self) -> str | None:
        """Warn if the replies name another model. A dated form of the same name is fine."""
        if not self.answers_as or self.answers_as in self._aliases:
            return None
        asked, replied = (
            Path(name).name.lower().removesuffix("-latest") for name in (self.id, self.answers_as)
        )
        if asked in replied or replied in asked:
            return None
        return f"The server answered as {self.answers_as} when it was asked for {self.id}"

    def _model_changed_error(self, now: str, then: object) -> GuardevalError:
        return GuardevalError(
            f"{self._address} now {now}, and this run's answers are from {then}:"
            " serve that again, or name another --run folder."
        )
