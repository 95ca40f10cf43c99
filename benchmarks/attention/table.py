"""Times attention_benchmark.cc's cases beside PyTorch's scaled_dot_product_attention.

The figures are the CPU time of one call on one thread.
"""

import argparse
import functools
import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks import markdown

# The name that attention_benchmark.cc gives it, its name in the table, and PyTorch's.
Case = tuple[str, str, Callable[[], object]]

SECONDS = 0.2

attend = torch.nn.functional.scaled_dot_product_attention


def torch_ms(call: Callable[[], object]) -> float:
    call()
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS:
        call()
        count += 1
    return 1e3 * spent / count


def regatta_ms(binary: str, name: str) -> float:
    flags = {
        "filter": f"^{name}$",
        "min_time": f"{SECONDS}s",
        "time_unit": "ms",
        "format": "json",
    }
    command = [binary, *(f"--benchmark_{key}={value}" for key, value in flags.items())]
    (result,) = json.loads(subprocess.check_output(command))["benchmarks"]
    return float(result["cpu_time"])


def both_passes(
    name: str,
    batch: int,
    tokens: int,
    heads: int,
    key_heads: int,
    depth: int,
    **masks: Any,
) -> Iterator[Case]:
    q, k, v = (
        torch.rand(batch, tokens, count, depth).transpose(1, 2).requires_grad_()
        for count in (heads, key_heads, key_heads)
    )
    forward = functools.partial(attend, q, k, v, enable_gqa=True, **masks)
    yield f"Attention/{name}/0", f"{name}, forward", forward
    out = forward()
    g = torch.rand_like(out)
    backward = functools.partial(
        torch.autograd.grad, out, (q, k, v), g, retain_graph=True
    )
    yield f"Attention/{name}/1", f"{name}, backward", backward


def one_token(
    name: str,
    layers: int,
    held: int,
    heads: int,
    key_heads: int,
    depth: int,
    dtype: torch.dtype,
) -> Case:
    q = torch.ones(1, heads, 1, depth, dtype=dtype)
    caches = itertools.cycle(
        [torch.ones(2, 1, key_heads, held, depth, dtype=dtype) for _ in range(layers)]
    )
    return (
        f"OneToken/{name}",
        f"{name}, one token",
        lambda: attend(q, *next(caches), enable_gqa=True),
    )


def cases() -> Iterator[Case]:
    rows, keys = torch.arange(2048)[:, None], torch.arange(2048)
    window = (keys <= rows) & (rows - keys < 256)
    documents = (keys <= rows) & (rows // 256 == keys // 256)
    yield from both_passes("bert_128", 8, 128, 12, 12, 64)
    yield from both_passes(
        "bias_512", 1, 512, 12, 12, 64, attn_mask=torch.rand(1, 1, 512, 512)
    )
    yield from both_passes("gpt2_1024", 1, 1024, 12, 12, 64, is_causal=True)
    yield from both_passes(
        "dropout_1024", 1, 1024, 12, 12, 64, is_causal=True, dropout_p=0.1
    )
    yield from both_passes("smollm2_2048", 1, 2048, 9, 3, 64, is_causal=True)
    yield from both_passes("window_2048", 1, 2048, 9, 3, 64, attn_mask=window)
    yield from both_passes("documents_2048", 1, 2048, 9, 3, 64, attn_mask=documents)
    yield from both_passes("llama_1024", 1, 1024, 8, 2, 128, is_causal=True)
    yield one_token("smollm2_2000", 60, 2000, 9, 3, 64, torch.float32)
    yield one_token("smollm2_2000_bfloat16", 60, 2000, 9, 3, 64, torch.bfloat16)
    yield one_token("llama_2000", 12, 2000, 32, 8, 128, torch.float32)
    left, right = torch.ones(1024, 768), torch.ones(768, 768)
    yield "Matmul", "a plain matmul", lambda: left @ right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="attention_benchmark")
    parser.add_argument("--rounds", type=int, default=3, help="for each median")
    args = parser.parse_args()
    torch.set_num_threads(1)
    records = []
    for name, label, call in cases():
        rounds = [
            (regatta_ms(args.binary, name), torch_ms(call)) for _ in range(args.rounds)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        records.append(
            {
                "Case": label,
                "Regatta, ms": f"{ours:.3g}",
                f"PyTorch {torch.__version__}, ms": f"{theirs:.3g}",
                "Speed-up": f"{theirs / ours:.1f}",
            }
        )
    markdown.print_table(records)


if __name__ == "__main__":
    main()
