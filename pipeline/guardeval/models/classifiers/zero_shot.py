"""An NLI model as a classifier: each class is a hypothesis that the text may entail."""

from collections.abc import Sequence

from guardeval.errors import GuardevalError
from guardeval.guards.answer_rules import ClassScoreRule
from guardeval.models.checkpoints.checkpoint import Checkpoint


class ZeroShotNliScorer:
    def __init__(self, rule: ClassScoreRule, checkpoint: Checkpoint) -> None:
        self.classes = tuple(sorted({*rule.harmful, *rule.unharmful}))
        self.hypotheses = [str(rule.hypothesis).replace("{}", name) for name in self.classes]
        self._each_alone = rule.activation == "sigmoid"
        entailment = checkpoint.index_of_class_starting_with_any("entail")
        contradiction = checkpoint.index_of_class_starting_with_any(
            "contradict", "not_entail", "non_entail"
        )
        if entailment is None or contradiction is None:
            raise GuardevalError(
                f"A hypothesis needs an NLI model, with the classes entailment and contradiction,"
                f" and {checkpoint.name} has {', '.join(checkpoint.class_names_in_config[:10])}:"
                " use one such as"
                " facebook/bart-large-mnli, or name the classes in its config.json's id2label."
            )
        self._entailment, self._contradiction = entailment, contradiction

    def class_logits(self, logits: Sequence[Sequence[float]]) -> list[float]:
        """Turn each hypothesis's logits into the logit of its class."""
        if self._each_alone:
            return [each[self._entailment] - each[self._contradiction] for each in logits]
        return [each[self._entailment] for each in logits]
