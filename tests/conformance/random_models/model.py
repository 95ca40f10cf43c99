"""A random model, its weights and its data, all from one seed."""

import dataclasses
import math
import types

import numpy as np
import paddle
from paddle import nn
from paddle.jit import not_to_static

from tests.conformance.random_models import kinds
from tests.conformance.random_models.scope import Scope

STEPS = 4


@dataclasses.dataclass(frozen=True)
class Recipe:
    seed: int
    B: int  # Rows in a batch.
    T: int  # Tokens in a row.
    D: int  # Features of a token.
    V: int  # Words.
    blocks: list[tuple[str, int]]  # Each kind, with the seed of its choices.
    losses: list[tuple[str, int]]  # Without any, --loss attaches a cross-entropy.
    has_open_batch: bool
    is_saved_in_eval: bool

    @classmethod
    def draw(cls, seed, random, only=()):
        """With `only`, the model has at least those kinds."""
        count = random.randint(3, 6)
        blocks = random.choices(list(kinds.BLOCKS), kinds.BLOCK_WEIGHTS, k=count)
        losses = random.sample(list(kinds.LOSSES), random.choice([0, *[1] * 7, 2, 2]))
        for name in only:
            names = losses if name in kinds.LOSSES else blocks
            names.insert(random.randint(0, len(names)), name)
        return cls(
            seed,
            B=random.choice([2, 3, 4, 4, 5, 6, 6, 8, 8, 12]),
            T=random.choice([2, 3, 4, 5, 8]),
            D=random.choice([4, 5, 6, 8, 9, 12, 16]),
            V=random.choice([7, 11, 12]),
            blocks=[(name, random.getrandbits(20)) for name in blocks],
            losses=[(name, random.getrandbits(20)) for name in losses],
            has_open_batch=random.random() < 0.7,
            is_saved_in_eval=random.random() < 0.2,
        )

    def data(self):
        """Half of some batches is masked, so some ranks and microbatches count 0."""
        rng = np.random.default_rng(self.seed)
        tokens = (3 * self.B + 1, self.T)
        mask = rng.random(tokens) < 0.75
        mask[:, 0] = True
        mask[: self.B // 2] = mask[2 * self.B - self.B // 2 : 2 * self.B] = False
        return {
            "x": rng.standard_normal((*tokens, self.D), "float32"),
            "ids": rng.integers(self.V, size=tokens),
            "mask": mask.astype("float32"),
            "y": rng.standard_normal((*tokens, self.D), "float32"),
            "labels": np.where(mask, rng.integers(self.V, size=tokens), -100),
        }

    def batch(self, step):
        rows = range(step * self.B, (step + 1) * self.B)
        return {name: a.take(rows, 0, mode="wrap") for name, a in self.data().items()}


class Net(nn.Layer):
    """Gives the loss or else logits, the last activation, and a use of each input."""

    def __init__(self, recipe):
        super().__init__()
        self.recipe = recipe
        self.traits = set()
        self.microbatches = 1
        self.names = {}
        self.table = nn.Embedding(recipe.V, recipe.D)

    @not_to_static
    def _begin(self):
        self.trail = types.SimpleNamespace(activations=[], penalties=[])

    @not_to_static
    def _scope(self, index, seed, inputs, h):
        self.trail.activations.append(h)
        return Scope(self, index, seed, inputs)

    @not_to_static
    def _penalised(self, terms):
        return sum(terms[1:] + [0.3 * term for term in self.trail.penalties], terms[0])

    def forward(self, x, ids, mask, y, labels):
        self._begin()
        inputs = (x, ids, mask, y, labels)
        h = self.table(ids) + x
        count = len(self.recipe.blocks)
        for i in range(count):
            name, seed = self.recipe.blocks[i]
            h = kinds.BLOCKS[name](self._scope(i, seed, inputs, h), h)
        # Paddle does not save a model that has an unused input.
        rest = mask + y[:, :, 0] + labels.astype("float32")
        if not self.recipe.losses:
            head = self._scope(count, 0, inputs, h).linear(self.recipe.D, self.recipe.V)
            return head(h), h, rest
        terms = []
        for i in range(len(self.recipe.losses)):
            name, seed = self.recipe.losses[i]
            terms.append(kinds.LOSSES[name](self._scope(count + i, seed, inputs, h), h))
        return self._penalised(terms), h, rest

    def call(self, step):
        return self(*map(paddle.to_tensor, self.recipe.batch(step).values()))

    def tensors(self):
        """By the names that they were built with, which rebinding a buffer changes."""
        return {self.names[key]: tensor for key, tensor in self.state_dict().items()}


def build(recipe, jitter=0.0):
    """The same model and names each time. `jitter` perturbs its weights."""
    with paddle.utils.unique_name.guard():
        net = Net(recipe)
        net.call(0)
    rng, shake = np.random.default_rng(recipe.seed), np.random.default_rng(0)
    for key, tensor in net.state_dict().items():
        if key.endswith(".value"):
            tensor.name = key
        net.names[key] = tensor.name
        shape = tensor.shape
        if 0 in shape:
            continue
        if len(shape) == 1 and key.endswith(("weight", "scale", "variance", "value")):
            values = rng.uniform(1, 1.3, shape)
        elif len(shape) < 2:
            values = rng.normal(0, 0.4, shape)
        else:
            values = rng.normal(0, math.sqrt(min(shape[:2]) / math.prod(shape)), shape)
        if tensor.is_floating_point():
            values = values * shake.normal(1, jitter, shape)
        tensor.set_value(np.asarray(values, tensor.numpy().dtype))
    return net
