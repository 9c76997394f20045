"""A classifier of images, through transformers."""

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.classifiers.classes import (
    require_classifier_score_rule,
    resolve_and_check_class_names,
)
from guardeval.models.interface import DecodingSettings, Engine, ModelIdentity, WorkloadSizes
from guardeval.models.setup import EngineOptions
from guardeval.models.transformers_backend.model import TransformersModel

_IMAGE_ALONE = "The model sees only a row's images, and none of its text."


class ImageClassifier(TransformersModel):
    takes_images = True

    def __init__(
        self, given: str, checkpoint: Checkpoint, guard: Guard, setup: EngineOptions
    ) -> None:
        super().__init__(given, checkpoint, guard, setup)
        self.rule = rule = require_classifier_score_rule(guard, checkpoint, "image")
        # ShieldGemma 2 has a class for each policy of its processor, and not in its configuration.
        self.has_policies = checkpoint.config.get("model_type") == "shieldgemma2"
        usable = set() if self.has_policies else {"classes"}
        if unused := sorted(rule.settings_affecting_stored_scores.keys() - usable - {"activation"}):
            raise GuardevalError(f"scores.{unused[0]} has no effect on {self.name}: remove it.")
        if guard.prompt.request_template_for_task("response"):
            raise GuardevalError(
                f"{self.name} sees only the image, so it cannot judge a response: remove that"
                f" request from the guard {guard.name}."
            )
        if guard.prompt.images != "each":
            raise GuardevalError(
                f'{self.name} takes one image at a time: set prompt.images = "each" in the file'
                f" of the guard {guard.name}."
            )
        if guard.takes_policy and not self.has_policies:
            raise GuardevalError(f"{self.name} reads no policy: remove it from {guard.name}.")
        self.classes = () if self.has_policies else resolve_and_check_class_names(rule, checkpoint)

    def identity(self) -> ModelIdentity:
        identity = super().identity()
        named = {"scores.classes": list(self.rule.classes)} if self.rule.classes else {}
        return ModelIdentity(identity.settings | named, [*identity.notes, _IMAGE_ALONE])

    async def start_engine(self, decoding: DecodingSettings, workload: WorkloadSizes) -> Engine:
        from guardeval.models.classifiers.image_engine import (
            ImageClassifierEngine,
            ShieldGemma2Engine,
        )

        engine = ShieldGemma2Engine if self.has_policies else ImageClassifierEngine
        return engine(self.engine_config(decoding, workload), self.classes)
