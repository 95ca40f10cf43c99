"""What a block sees: the inputs, the sizes, and layers that are made on first use."""

import enum
import random

import paddle
from paddle import nn
from paddle.jit import not_to_static


class Trait(enum.Enum):
    FIXED_BATCH = "is saved with its batch size"
    RANDOM = "draws numbers, which are not Paddle's"
    STATEFUL = "writes a buffer, even in inference"
    MODAL = "is another function after eval()"
    WHOLE_BATCH = "has no reference for batch norm by microbatch"
    SEGMENTS = "has sizes that depend on the data, so inference has no pipeline"
    NOT_IN_PDMODEL = "does what a .pdmodel cannot hold"
    UNSAVED = "does what paddle.jit.save leaves out"


class Buffer(nn.Layer):
    def __init__(self, shape, dtype):
        super().__init__()
        self.register_buffer("value", paddle.ones(shape, dtype))


class Scope:
    """Makes the same choices, and finds the same layers, in every call."""

    def __init__(self, net, index, seed, inputs):
        self.x, self.ids, self.mask, self.y, self.labels = inputs
        self.T, self.D, self.V = net.recipe.T, net.recipe.D, net.recipe.V
        self.table = net.table
        self._net = net
        self._prefix = f"part{index}_"
        self._made = 0
        self._random = random.Random(seed)

    @not_to_static
    def choose(self, *options):
        return self._random.choice(options)

    @not_to_static
    def divisor(self, size):
        return self.choose(*(n for n in range(1, size + 1) if size % n == 0))

    @not_to_static
    def has(self, trait):
        self._net.traits.add(trait)

    @not_to_static
    def fixed_rows(self):
        self.has(Trait.FIXED_BATCH)
        return self._net.recipe.B

    @not_to_static
    def shared(self, name, make, *arguments, **keywords):
        """One layer for all the blocks that ask for this name."""
        if not hasattr(self._net, name):
            setattr(self._net, name, make(*arguments, **keywords))
        return getattr(self._net, name)

    @not_to_static
    def layer(self, make, *arguments, **keywords):
        self._made += 1
        return self.shared(f"{self._prefix}{self._made}", make, *arguments, **keywords)

    @not_to_static
    def linear(self, rows=None, columns=None):
        return self.layer(nn.Linear, rows or self.D, columns or self.D)

    @not_to_static
    def weight(self, *shape, trainable=True):
        attr = paddle.ParamAttr(
            trainable=trainable, initializer=nn.initializer.Constant(0.5)
        )
        return self.layer(self._net.create_parameter, list(shape), attr)

    @not_to_static
    def buffer(self, *shape, dtype="float32"):
        """A layer whose `value` the block writes."""
        self.has(Trait.STATEFUL)
        return self.layer(Buffer, list(shape), dtype)

    @not_to_static
    def normalise(self, norm, x):
        """Batch norm as the manual has it: each microbatch has its own statistics."""
        if self._net.microbatches == 1:
            return norm(x)
        return paddle.concat([norm(part) for part in x.split(self._net.microbatches)])

    @not_to_static
    def earlier(self):
        """The input of this block or of one before it."""
        return self.choose(*self._net.trail.activations)

    @not_to_static
    def penalise(self, term):
        self._net.trail.penalties.append(term)
