"""Learning rates that Python computes."""

import copy
import inspect
import math
import warnings
from typing import Any

from regatta._errors import InputError


class Rates:
    """From a function of the step, which counts from 0, or from an `LRScheduler`."""

    def __init__(self, source: Any) -> None:
        self._is_scheduler = hasattr(source, "last_epoch") and hasattr(source, "step")
        # The caller's stays at step 0, so that the same call can resume.
        self._source: Any = copy.deepcopy(source) if self._is_scheduler else source
        self._follows_loss = (
            self._is_scheduler
            and "metrics" in inspect.signature(self._source.step).parameters
        )
        self._steps = 0  # That the scheduler has seen.
        self._given: Any = source if self._is_scheduler else None
        self._first_epoch = self._source.last_epoch if self._is_scheduler else 0
        self._first_step: int | None = None

    def _warn_of_another_pace(self, step: int) -> None:
        """Paddle's users step a scheduler themselves, and often once an epoch."""
        if self._first_step is None:
            self._first_step = step
        moved = self._given.last_epoch - self._first_epoch
        if moved not in (0, step, step - self._first_step):
            self._given = None
            warnings.warn(
                "the scheduler given as lr was stepped, but training follows a copy "
                "that it steps after every step; to set the pace yourself, pass "
                "lr=lambda step: scheduler()",
                stacklevel=5,
            )

    def at(self, step: int) -> float:
        if self._given is not None:
            self._warn_of_another_pace(step)
        while self._is_scheduler and not self._follows_loss and self._steps < step:
            # Some compute a rate from the one before, so none can be left out.
            self._steps += 1
            self._source.step()
        given = self._source() if self._is_scheduler else self._source(step)
        try:
            rate = float(given)
        except (TypeError, ValueError):
            rate = math.nan
        if not 0 <= rate < math.inf:
            raise InputError(
                f"lr({step}) must be a finite number of at least 0, not {given!r}"
            )
        return rate

    def observe(self, steps: int, loss: float) -> None:
        """Shows `ReduceOnPlateau` the loss after so many steps, once."""
        if self._follows_loss and self._steps < steps:
            self._steps = steps
            self._source.step(loss)

    def state(self) -> dict[str, Any] | None:
        """What a run that resumes could not compute again."""
        if not self._follows_loss:
            return None
        return {"first": self._source.base_lr, "now": self._source.state_dict()}

    def restore(self, state: dict[str, Any] | None) -> None:
        """A run may resume with another rate, which then starts afresh."""
        if self._follows_loss and state and state["first"] == self._source.base_lr:
            self._source.set_state_dict(state["now"])
