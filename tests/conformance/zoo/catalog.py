"""The models of the zoo, by name. Reading this does not start Paddle."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Call `function(**arguments)` in `module` of this package, and keep a sample of each batch."""

    module: str
    function: str
    arguments: dict[str, Any]
    batches: tuple[int, ...]


# Meshes of 1, 2, 3, 4 and 6 ranks all divide the first. Only one rank divides the second, and
# it leaves one of six ranks with nothing.
EVEN_BATCH = 12
UNEVEN_BATCH = 5
BENCHMARK_BATCHES = (1, 8)


def _for_tests(module: str, function: str, **arguments: Any) -> Recipe:
    return Recipe(module, function, arguments, (EVEN_BATCH, UNEVEN_BATCH))


def _for_benchmarks(module: str, function: str, **arguments: Any) -> Recipe:
    return Recipe(module, function, arguments, BENCHMARK_BATCHES)


RECIPES = {
    "distilgpt2": _for_tests("gpt", "distilgpt2", length=7),
    "small_gpt": _for_tests("gpt", "small_gpt", length=7),
    "transformer_encoder": _for_tests(
        "encoder", "transformer_encoder", width=64, heads=4, depth=2, length=10
    ),
    "small_bert": _for_tests("bert", "bert", width=48, heads=6, depth=2, vocabulary=101, length=10),
    "small_vit": _for_tests("vit", "vit", side=32, patch=8, width=48, heads=6, depth=2),
    "resnet18": _for_tests("vision", "classifier", architecture="resnet18", side=64),
    "distilgpt2_128": _for_benchmarks("gpt", "distilgpt2", length=128),
    "gpt2_128": _for_benchmarks("gpt", "gpt2", length=128),
    "bert_base_128": _for_benchmarks(
        "bert", "bert", width=768, heads=12, depth=12, vocabulary=30522, length=128
    ),
    "vit_base_224": _for_benchmarks("vit", "vit", side=224, patch=16, width=768, heads=12, depth=12),
    "resnet18_224": _for_benchmarks("vision", "classifier", architecture="resnet18", side=224),
    "resnet50_224": _for_benchmarks("vision", "classifier", architecture="resnet50", side=224),
    "mobilenet_v3_224": _for_benchmarks(
        "vision", "classifier", architecture="mobilenet_v3_large", side=224
    ),
}
