"""Random optimizers and splits, as the values of flags."""

from tests.conformance.random_models.scope import Trait

_MESHES = {(1,): 3, (2,): 10, (3,): 5, (2, 2): 4, (4,): 1, (2, 3): 0.5, (1, 2): 1}


def draw_optimizer(random):
    name = random.choice(["sgd", "momentum", "adam", "adamw", "adamw"])
    options = {"optimizer": name, "lr": 0.03, "weight-decay": random.choice([0.0, 0.1])}
    if name.startswith("adam"):
        # With Paddle's epsilon, a gradient of mere rounding would be a whole step.
        options |= {"lr": 0.01, "epsilon": 0.01}
    if random.random() < 0.4:
        options["clip-norm"] = random.choice([0.1, 0.5, 2.0])
    if random.random() < 0.3:
        options["release-gradients"] = "true"
    return options


def draw_microbatches(random, subject):
    """A count that the flag gives, or 0 for no flag."""
    if Trait.WHOLE_BATCH in subject.traits or random.random() < 0.5:
        return 0
    return random.choice([n for n in range(2, 7) if subject.recipe.B % n == 0])


def _pins(random, subject, axes):
    tensors = subject.tensors + subject.activations
    pins = []
    for name, rank in random.sample(tensors, random.choice([0, 0, 1, 2, 4, 6])):
        dimensions = [[] for _ in range(rank)]
        for axis in axes:
            if dimensions and random.random() < 0.8:
                random.choice(dimensions).append(axis)
        layout = ",".join("*".join(dimension) or "_" for dimension in dimensions)
        pins.append(f"{name}=[{layout}]")
    return ";".join(pins)


def _pipeline(random, subject, stages, microbatches):
    options = {}
    if stages == 2 and microbatches and microbatches % 2 == 0 and random.random() < 0.4:
        options["interleave"] = 2
    cuts = stages * options.get("interleave", 1) - 1
    if 0 < cuts <= len(subject.activations) and random.random() < 0.4:
        places = sorted(random.sample(range(len(subject.activations)), cuts))
        options["chunk_ends"] = [subject.activations[i][0] for i in places]
    return options


def draw_split(random, subject, microbatches, trains):
    [sizes] = random.choices(list(_MESHES), list(_MESHES.values()))
    axes = dict(zip("ab", sizes, strict=False))
    options = {"mesh": ",".join(f"{axis}={size}" for axis, size in axes.items())}
    has_pipeline = trains or Trait.SEGMENTS not in subject.traits
    if has_pipeline and random.random() < 0.4:
        options["stages"], stages = axes.popitem()
        options |= _pipeline(random, subject, stages, microbatches)
    if has_pipeline and microbatches:
        options["microbatches"] = microbatches
    if trains:
        if random.random() < 0.4:
            options["zero"] = random.randint(1, 3)
        if random.random() < 0.3:
            options["recompute"] = random.choice(["full", "full", "selective"])
    if axes and (pins := _pins(random, subject, axes)):
        options["shard"] = pins
    if "chunk_ends" not in options and random.random() < 0.5:
        options["search"] = "false"
    if random.random() < 0.06:
        options["dtype"] = "bfloat16"
    return options
