"""One use of an op: its data, how to run it, and how each side's rule is asked."""

import dataclasses
import random
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass
class Shard:
    """What an op may know of the device that it runs on."""

    shape: list[int] | None = None  # Of its first output. None if nothing is split.
    averages: bool = False  # That output is a partial average.


@dataclasses.dataclass
class Use:
    inputs: list[np.ndarray | None]
    # Takes a Shard and Paddle tensors. Gives the outputs that are checked.
    run: Callable
    attrs: dict = dataclasses.field(default_factory=dict)
    paddle_attrs: tuple = ()

    # Dimensions, by input, where a device takes other devices' elements as zero,
    zero_fills: dict[int, list[int]] = dataclasses.field(default_factory=dict)
    # or gets what it needs of them itself: halos, or a row's maximum and sum.
    borrows: dict[int, list[int]] = dataclasses.field(default_factory=dict)

    graded: tuple[int, ...] = (0,)  # The outputs that have gradients.
    constant: tuple[int, ...] = ()  # The float inputs that have none.

    # How Paddle's rule takes its tensors.
    list_inputs: slice | None = None
    list_outputs: bool = False
    extra_outputs: tuple[tuple[int, ...] | None, ...] = ()  # Unchecked ones' shapes.

    crashes_paddle: bool = False  # Its rule would corrupt memory, so it is not asked.

    def is_float(self, index: int) -> bool:
        data = self.inputs[index]
        return data is not None and data.dtype.kind == "f"

    def varying(self) -> list[int]:
        """The inputs that have gradients."""
        count = len(self.inputs)
        return [i for i in range(count) if self.is_float(i) and i not in self.constant]


class Draw(random.Random):
    """Seeded sizes and data."""

    def __init__(self, seed: str):
        super().__init__(seed)
        self.numpy = np.random.default_rng(self.getrandbits(64))

    def flag(self) -> bool:
        return self.random() < 0.5

    def size(self) -> int:
        return self.choice([1, 2, 3, 4, 4, 5, 6, 6, 6, 7, 8, 12, 12])

    def shape(self, least_rank: int = 1, most_rank: int = 3) -> list[int]:
        return [self.size() for _ in range(self.randint(least_rank, most_rank))]

    def broadcastable(self, shape: list[int]) -> list[int]:
        if self.flag():
            return list(shape)
        kept = shape[self.randrange(len(shape)) :]
        return [1 if self.random() < 0.3 else size for size in kept]

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def axes(self, rank: int) -> list[int]:
        return sorted(self.sample(range(rank), self.randint(1, rank)))

    def floats(self, *shape: int) -> np.ndarray:
        return self.numpy.uniform(0.1, 0.9, shape)

    def ints(self, bound, *shape: int) -> np.ndarray:
        return self.numpy.integers(0, bound, shape)

    def bools(self, *shape: int) -> np.ndarray:
        return self.numpy.random(shape) < 0.5


Maker = Callable[[Draw, str], Use]
MAKERS: dict[str, Maker] = {}


def makes(names: str) -> Callable[[Maker], Maker]:
    """Registers a function that draws a use of each of the named ops."""

    def register(maker: Maker) -> Maker:
        MAKERS.update(dict.fromkeys(names.split(), maker))
        return maker

    return register
