"""Saves families of cases: python -m tests.conformance.ops.export FOLDER FAMILY...

FLAGS_enable_pir_api picks the format. Each family gets a folder with its model,
inputs.npz, Paddle's results in expected.npz, and a line for each in labels.txt.
"""

import importlib
import pathlib
import sys

import numpy as np
import paddle

from tests.conformance.ops import legacy_api
from tests.conformance.ops.program import IS_PIR, Program


def export(family: str, folder: pathlib.Path) -> None:
    module = importlib.import_module(f"tests.conformance.ops.cases.{family}")
    prefix = str(folder / "model")
    executor = paddle.static.Executor(paddle.CPUPlace())
    main, startup = paddle.static.Program(), paddle.static.Program()
    paddle.seed(0)
    with paddle.static.program_guard(main, startup):
        program = Program()
        module.add_cases(program)
        executor.run(startup)
        paddle.static.save_inference_model(
            prefix,
            program.inputs,
            program.outputs,
            executor,
            program=main,
            skip_prune_program=True,
        )
    # What was saved is the oracle, since saving changes ops.
    saved, names, outputs = paddle.static.load_inference_model(prefix, executor)
    feeds = {name: program.feeds[name] for name in names}
    np.savez(folder / "inputs.npz", **feeds)
    np.savez(folder / "expected.npz", *executor.run(saved, feeds, outputs))
    (folder / "labels.txt").write_text("\n".join(program.labels))


if __name__ == "__main__":
    paddle.enable_static()
    if not IS_PIR:
        legacy_api.install()
    for name in sys.argv[2:]:
        export(name, pathlib.Path(sys.argv[1]) / name)
