"""Layouts, and which elements they put where, worked out apart from the C++."""

import dataclasses
import functools
import itertools
import math
import re

import numpy as np

AXIS_NAMES = "xyz"

Mesh = tuple[int, ...]
Device = tuple[int, ...]
Part = tuple[int, int, int]  # A mesh axis, a stride and a size.
Piece = tuple[int, tuple[Part, ...]]  # A size, and the parts that split it.


@dataclasses.dataclass(frozen=True)
class Layout:
    dims: tuple[tuple[Piece, ...], ...]
    partial: tuple[Part, ...] = ()
    reduction: str = "sum"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(size for size, _ in dim) for dim in self.dims)

    @property
    def mapping(self) -> list[list[int]]:
        """The mesh axes that split each dimension."""
        return [[part[0] for _, parts in dim for part in parts] for dim in self.dims]

    def indices(self, device: Device) -> list[np.ndarray]:
        """For each dimension, the global indices that `device` holds."""
        return [_indices(dim, device) for dim in self.dims]

    def size_on(self, device: Device) -> int:
        return math.prod(map(len, self.indices(device)))

    def term(self, device: Device) -> tuple[int, ...]:
        """Which of a partial tensor's terms `device` holds."""
        return tuple(_coordinate(part, device) for part in self.partial)

    def text(self) -> str:
        """As `regatta rule` reads it. Only for whole axes on whole dimensions."""
        dims = ",".join(_names(axes) or "_" for axes in self.mapping)
        partial = _names([part[0] for part in self.partial])
        suffix = f"+{self.reduction}({partial})" if partial else ""
        return f"{'x'.join(map(str, self.shape))}[{dims}]{suffix}"


def _names(axes: list[int]) -> str:
    return "*".join(AXIS_NAMES[axis] for axis in axes)


def _coordinate(part: Part, device: Device) -> int:
    axis, stride, size = part
    return device[axis] // stride % size


@functools.cache
def _indices(dim: tuple[Piece, ...], device: Device) -> np.ndarray:
    indices = np.zeros(1, np.int64)
    for size, parts in dim:
        held = np.arange(size)
        for part in parts:
            held = np.array_split(held, part[2])[_coordinate(part, device)]
        indices = (indices[:, None] * size + held).ravel()
    return indices


def devices(mesh: Mesh) -> list[Device]:
    return list(itertools.product(*map(range, mesh)))


def from_mapping(shape, mapping, mesh: Mesh, partial=(), reduction="sum") -> Layout:
    def whole(axes):
        return tuple((axis, 1, mesh[axis]) for axis in axes)

    dims = tuple(
        ((size, whole(axes)),) for size, axes in zip(shape, mapping, strict=True)
    )
    return Layout(dims, whole(sorted(partial)), reduction if partial else "sum")


def _parse_parts(text: str, mesh: Mesh) -> tuple[Part, ...]:
    parts = []
    for name, stride, size in re.findall(r"([xyz])(?:/(\d+))?(?:%(\d+))?", text):
        axis, step = AXIS_NAMES.index(name), int(stride or 1)
        parts.append((axis, step, int(size or mesh[axis] // step)))
    return tuple(parts)


def parse(text: str, mesh: Mesh) -> Layout | None:
    """Reads "6x8[x,(2,4:y)]+max(z)", or "none"."""
    if text == "none":
        return None
    sizes, inside, suffix = re.split(r"[\[\]]", text)
    dims = []
    for size, dim in zip(
        re.findall(r"\d+", sizes), re.findall(r"\(.*?\)|[^,]+", inside), strict=True
    ):
        pieces = dim[1:-1].split(",") if dim[0] == "(" else [f"{size}:{dim}"]
        dims.append(
            tuple((int(p.split(":")[0]), _parse_parts(p, mesh)) for p in pieces)
        )
    reduction = suffix[1:4] if "(" in suffix else "sum"
    return Layout(tuple(dims), _parse_parts(suffix.split("(")[-1], mesh), reduction)


def draw(rng, shape, mesh: Mesh, reductions=()) -> Layout:
    """A random layout without empty shards, perhaps partial in one given way."""
    mapping, partial = [[] for _ in shape], []
    for axis in rng.sample(range(len(mesh)), len(mesh)):
        roomy = [
            axes
            for size, axes in zip(shape, mapping, strict=True)
            if size >= math.prod(mesh[a] for a in [*axes, axis])
            and (not axes or rng.random() < 0.3)
        ]
        chance = rng.random()
        if chance < 0.65 and roomy:
            rng.choice(roomy).append(axis)
        elif chance > 0.85 and reductions:
            partial.append(axis)
    return from_mapping(
        shape, mapping, mesh, partial, rng.choice(reductions or ["sum"])
    )


def traffic(source: Layout, target: Layout, mesh: Mesh) -> float:
    """The elements that all devices receive on the way from `source` to `target`."""
    if source == target:
        return 0
    # Reducing over n devices moves (n-1)/n of a shard to scatter the result,
    # and as much again if all of them need it.
    split = {axis for axes in target.mapping for axis in axes}
    reduced = sum(
        (1 - 1 / size) * (1 if axis in split else 2)
        for axis, stride, size in source.partial
        if (axis, stride, size) not in target.partial
    )
    total = 0.0
    for device in devices(mesh):
        pairs = zip(source.indices(device), target.indices(device), strict=True)
        held = math.prod(len(set(a.tolist()) & set(b.tolist())) for a, b in pairs)
        total += target.size_on(device) - held + reduced * source.size_on(device)
    return total
