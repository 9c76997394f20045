"""Which kind of model a name stands for."""

from copy import copy

from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint
from guardeval.models.checkpoints.guard_choice import choose_guard
from guardeval.models.classifiers.image_model import ImageClassifier
from guardeval.models.classifiers.text_model import TextClassifier
from guardeval.models.interface import Model
from guardeval.models.local.model import VllmModel
from guardeval.models.served.choice import remote_model_or_none
from guardeval.models.setup import EngineOptions
from guardeval.models.transformers_backend.mllama_model import MllamaModel


def choose_model(model: str | Model, guard: str | None, setup: EngineOptions) -> Model:
    if isinstance(model, Model):
        setup.refuse_options_except(kind=f"the Python model {model.name}")
        if guard:
            raise GuardevalError(f"{model.name} has its own guard: leave `guard` out.")
        return copy(model)  # each job gives it a policy
    if remote := remote_model_or_none(model, guard, setup):
        return remote
    checkpoint = open_or_download_checkpoint(model, setup.revision, weights=False)
    chosen = choose_guard(checkpoint, guard)
    if checkpoint.classifier_modality == "text":
        return TextClassifier(model, checkpoint, chosen, setup)
    if checkpoint.classifier_modality == "image":
        return ImageClassifier(model, checkpoint, chosen, setup)
    if checkpoint.config.get("model_type") == "mllama":
        return MllamaModel(model, checkpoint, chosen, setup)
    if setup.backend == "transformers":
        raise GuardevalError(
            f"{checkpoint.name} generates text, which vLLM does: leave --backend out."
        )
    return VllmModel(model, checkpoint, chosen, setup)
