"""The names of a classifier's outputs, and whether a guard's [scores] can read them."""

from guardeval.errors import GuardevalError
from guardeval.guards.answer_rules import ClassScoreRule
from guardeval.guards.guard import Guard
from guardeval.guards.scores import check_rule_fits_model_classes
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.terminal import say


def require_classifier_score_rule(
    guard: Guard, checkpoint: Checkpoint, judges: str
) -> ClassScoreRule:
    """Give the guard's [scores], once it is known to be for a classifier of text or of images."""
    if guard.scores is None or guard.prompt.first_token or guard.scores.threshold == "flags":
        raise GuardevalError(
            f"{checkpoint.name} is a classifier, and the guard {guard.name} is not for one:"
            " name a guard whose [scores] lists the harmful classes (see docs/guards.md)."
        )
    if guard.inputs != (judges,):
        raise GuardevalError(
            f"{checkpoint.name} classifies {judges} alone, and the guard {guard.name} takes"
            f' {" and ".join(guard.inputs)}: set inputs = ["{judges}"] in its file.'
        )
    return guard.scores


def resolve_and_check_class_names(rule: ClassScoreRule, checkpoint: Checkpoint) -> tuple[str, ...]:
    """Name the model's outputs in order, by the guard's `classes` or else the model's own."""
    own = checkpoint.class_names_in_config
    if rule.classes and len(rule.classes) != len(own):
        raise GuardevalError(
            f"scores.classes has {len(rule.classes)} names, and {checkpoint.name} has"
            f" {len(own)} outputs: give one name for each, in order."
        )
    lowered = [name.lower() for name in own]
    for index, name in enumerate(rule.classes):
        if name.lower() in lowered and lowered[index] != name.lower():
            raise GuardevalError(
                f"scores.classes puts {name} at index {index}, and {checkpoint.name} has it at"
                f" {lowered.index(name.lower())}: follow the model's order, or remove classes."
            )
    names = rule.classes or own
    if len(set(names)) < len(names):  # as in ImageNet, which has two cranes
        names = tuple(
            f"{name} ({index})" if names.count(name) > 1 else name
            for index, name in enumerate(names)
        )
    check_rule_fits_model_classes(rule, names)
    problem = checkpoint.config.get("problem_type")
    trained = {"multi_label_classification": "sigmoid", "single_label_classification": "softmax"}
    if trained.get(str(problem), rule.activation) != rule.activation:
        say(
            f"Warning: {checkpoint.name} was trained with a {trained[str(problem)]}, and the"
            f" guard's scores.activation is {rule.activation}."
        )
    return names
