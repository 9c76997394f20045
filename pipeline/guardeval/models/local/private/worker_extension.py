"""Methods that vLLM adds to its worker, where the weights are, for `collective_rpc` to call."""

from typing import Any

from vllm.lora.utils import parse_fine_tuned_lora_name
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader import DummyModelLoader, register_model_loader
from vllm.model_executor.model_loader.weight_utils import initialize_single_dummy_weight

from guardeval.models.local.private.patches import RANDOM_LOAD_FORMAT


class RandomParametersLoader(DummyModelLoader):  # type: ignore[misc]
    """vLLM's own also overwrites constants that no checkpoint restores, such as pixel means."""

    def load_weights(self, model: Any, model_config: Any) -> None:
        for parameter in model.parameters():
            initialize_single_dummy_weight(parameter)


register_model_loader(RANDOM_LOAD_FORMAT)(RandomParametersLoader)


class WeightSwapWorkerExtension:
    # These are the worker's own.
    model_runner: Any
    reload_weights: Any
    vllm_config: Any

    def swap_weights(self, folder: str) -> None:
        self.vllm_config.load_config.load_format = "auto"  # no longer random
        self.reload_weights(weights_path=folder)
        self.repack_output_layer()

    def repack_output_layer(self) -> None:
        """Rebuild the packed copy that a CPU multiplies with. On a GPU this does nothing.

        vLLM repacks a layer when it loads one of its tensors, and a tied output layer has none.
        """
        for module in self.model_runner.get_model().modules():
            if isinstance(module, VocabParallelEmbedding):
                module.quant_method.process_weights_after_loading(module)

    def find_unapplied_lora_tensors(self, names: list[str]) -> list[str]:
        """Name the tensors that reach no module of this worker. vLLM skips them silently."""
        manager = self.model_runner.lora_manager._adapter_manager
        mapper = getattr(manager.model, "hf_to_vllm_mapper", None)
        renamer = mapper.get_rename_mapper() if mapper else None
        adapted = set(manager.modules).union(*manager.packed_modules.values())

        def module_of(name: str) -> str:
            # PEFT stores the first projection of fused experts as `experts.base_layer`.
            return str(parse_fine_tuned_lora_name(name, renamer)[0]).removesuffix(".base_layer")

        return [name for name in names if module_of(name) not in adapted]
