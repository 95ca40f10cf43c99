"""Loads exported folders. The arguments are DATA.npz and then the folders.

The logits go beside each folder, in NAME.formers.npy.
"""

import json
import pathlib
import sys

import numpy as np
import paddle

from tests.conformance.formers import models

if __name__ == "__main__":
    ids = paddle.to_tensor(np.load(sys.argv[1])["input_ids"])
    for folder in map(pathlib.Path, sys.argv[2:]):
        family = json.loads((folder / "config.json").read_text())["model_type"]
        layer = type(models.build(family)).from_pretrained(str(folder))
        # The fused formulas have no CPU kernels.
        layer.config.fuse_rms_norm = layer.config.apply_rope_fusion = False
        layer.eval()
        logits = layer(ids)[0]
        np.save(folder.with_suffix(".formers.npy"), logits.numpy())
