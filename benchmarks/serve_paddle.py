"""Serves requests with Paddle Inference, as serve_regatta.cc does with Regatta."""

import pathlib
import sys
import time

import numpy as np
import paddle
from paddle import inference

from benchmarks import peer_process, time_paddle
from tests.conformance import comparison

# PaddleOCR's own settings: how many shapes oneDNN keeps, and the passes left out.
_CACHED_SHAPES = 10
_DELETED_PASSES = (
    "conv_transpose_eltwiseadd_bn_fuse_pass",
    "matmul_transpose_reshape_fuse_pass",
)


def _load(program: pathlib.Path, threads: int) -> inference.Predictor:
    config = time_paddle.configure(program, threads)
    config.set_mkldnn_cache_capacity(_CACHED_SHAPES)
    for name in _DELETED_PASSES:
        config.delete_pass(name)
    return inference.create_predictor(config)


def serve(
    program: pathlib.Path, requests: comparison.Arrays, folder: str, threads: int
) -> None:
    start = time.perf_counter()
    predictor = _load(program, threads)
    load_seconds = time.perf_counter() - start
    (name,) = predictor.get_input_names()
    seconds, resident_bytes = [], []
    for index, width in enumerate(requests["widths"]):
        image = np.ascontiguousarray(requests["strip"][..., :width])
        start = time.perf_counter()
        time_paddle.set_inputs(predictor, {name: image})
        predictor.run()
        outputs = time_paddle.get_outputs(predictor)
        seconds.append(time.perf_counter() - start)
        resident_bytes.append(peer_process.memory_bytes("VmRSS"))
        if index in requests["sampled"]:
            np.savez(f"{folder}/outputs_{index}.npz", allow_pickle=False, **outputs)
    np.savez(
        f"{folder}/results.npz",
        load_seconds=load_seconds,
        seconds=seconds,
        resident_bytes=resident_bytes,
        version=paddle.__version__,
    )


if __name__ == "__main__":
    model, requests_file, results_folder, thread_count = sys.argv[1:]
    serve(
        pathlib.Path(model),
        comparison.load(pathlib.Path(requests_file)),
        results_folder,
        int(thread_count),
    )
