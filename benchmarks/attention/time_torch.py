"""Times PyTorch's scaled_dot_product_attention on attention_benchmark.cc's cases.

It prints the CPU time of one call on one thread.
"""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch

attend = torch.nn.functional.scaled_dot_product_attention


def report(name: str, call: Callable[[], object]) -> None:
    call()
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < 0.2:
        call()
        count += 1
    print(f"{name:30} {1e3 * spent / count:9.3f} ms")


def time_passes(
    name: str,
    batch: int,
    tokens: int,
    heads: int,
    key_heads: int,
    depth: int,
    **masks: Any,
) -> None:
    q, k, v = (
        torch.rand(batch, tokens, count, depth).transpose(1, 2).requires_grad_()
        for count in (heads, key_heads, key_heads)
    )
    forward = functools.partial(attend, q, k, v, enable_gqa=True, **masks)
    report(f"{name}/0", forward)
    out = forward()
    g = torch.rand_like(out)
    report(
        f"{name}/1", lambda: torch.autograd.grad(out, (q, k, v), g, retain_graph=True)
    )


def time_one_token(
    name: str,
    layers: int,
    held: int,
    heads: int,
    key_heads: int,
    depth: int,
    dtype: torch.dtype,
) -> None:
    q = torch.ones(1, heads, 1, depth, dtype=dtype)
    caches = itertools.cycle(
        [torch.ones(2, 1, key_heads, held, depth, dtype=dtype) for _ in range(layers)]
    )
    report(name, lambda: attend(q, *next(caches), enable_gqa=True))


def main() -> None:
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__}")
    rows, keys = torch.arange(2048)[:, None], torch.arange(2048)
    window = (keys <= rows) & (rows - keys < 256)
    documents = (keys <= rows) & (rows // 256 == keys // 256)
    time_passes("bert_128", 8, 128, 12, 12, 64)
    time_passes("bias_512", 1, 512, 12, 12, 64, attn_mask=torch.rand(1, 1, 512, 512))
    time_passes("gpt2_1024", 1, 1024, 12, 12, 64, is_causal=True)
    time_passes("dropout_1024", 1, 1024, 12, 12, 64, is_causal=True, dropout_p=0.1)
    time_passes("smollm2_2048", 1, 2048, 9, 3, 64, is_causal=True)
    time_passes("window_2048", 1, 2048, 9, 3, 64, attn_mask=window)
    time_passes("documents_2048", 1, 2048, 9, 3, 64, attn_mask=documents)
    time_passes("llama_1024", 1, 1024, 8, 2, 128, is_causal=True)
    time_one_token("smollm2_2000", 60, 2000, 9, 3, 64, torch.float32)
    time_one_token("smollm2_2000_bfloat16", 60, 2000, 9, 3, 64, torch.bfloat16)
    time_one_token("llama_2000", 12, 2000, 32, 8, 128, torch.float32)


if __name__ == "__main__":
    main()
