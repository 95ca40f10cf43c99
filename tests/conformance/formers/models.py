"""Small random models of each family."""

import importlib
import sys
import types
from typing import Any

import paddle

_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
# The prefix of each family's classes, and what only it must be told.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("Llama", {}),
    "qwen2": ("Qwen2", {}),
    "qwen3": ("Qwen3", {"head_dim": 4}),
    "ernie4_5": ("Ernie4_5", {"head_dim": 4}),
    "qwen2_moe": ("Qwen2Moe", _EXPERTS | {"shared_expert_intermediate_size": 8}),
    "qwen3_moe": ("Qwen3Moe", _EXPERTS | {"head_dim": 4}),
}
VOCABULARY = 40
_SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
}


def _do_without_paddlefleet() -> None:
    """The Qwens import it, though it is not on PyPI and these classes do not use it."""
    stubs = {
        "paddleformers.transformers.gpt_provider": {"GPTModelProvider": object},
        "paddlefleet_ops": {"is_deep_ep_available": lambda: False},
    }
    for name, members in stubs.items():
        vars(sys.modules.setdefault(name, types.ModuleType(name))).update(members)


def build(family: str, **settings: Any) -> Any:
    _do_without_paddlefleet()
    prefix, own = FAMILIES[family]
    module = importlib.import_module(f"paddleformers.transformers.{family}.modeling")
    config = getattr(module, f"{prefix}Config")(**_SMALL | own | settings)
    name = f"{prefix}ForCausalLM"
    paddle.seed(0)
    return getattr(module, f"{name}Deprecated", getattr(module, name))(config)
