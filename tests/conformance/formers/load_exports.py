"""Loads exported folders. Arguments are pairs: a folder and its data.

The logits go beside each folder, in NAME.formers.npy.
"""

import json
import pathlib
import sys

import numpy as np
import paddle

from tests.conformance.formers import models

if __name__ == "__main__":
    paths = list(map(pathlib.Path, sys.argv[1:]))
    for folder, data in zip(paths[::2], paths[1::2], strict=True):
        family = json.loads((folder / "config.json").read_text())["model_type"]
        layer = type(models.build(family)).from_pretrained(str(folder))
        # The fused formulas have no CPU kernels.
        layer.config.fuse_rms_norm = layer.config.apply_rope_fusion = False
        layer.eval()
        logits = layer(paddle.to_tensor(np.load(data)["input_ids"]))[0]
        np.save(folder.with_suffix(".formers.npy"), logits.numpy())
