"""A learning-rate schedule that fits a budget of steps, time or both."""

import math
import time
from collections.abc import Callable
from typing import Any

import keras

_WARM_UP, _HOLD_UNTIL = 0.03, 0.4
# On JAX, setting the rate copies every variable out and back, which takes longer than a GPU's step.
_RATE_STEPS = 200
_MIN_RATE = 1e-12


def rate_factor(spent: float) -> float:
    """Rise, hold, then fall linearly to 0 as the fraction of the budget spent goes from 0 to 1."""
    return max(0.0, min(0.1 + 0.9 * spent / _WARM_UP, 1.0, (1 - spent) / (1 - _HOLD_UNTIL)))


class BudgetSchedule(keras.callbacks.Callback):
    """A callback that fits the learning rate to a budget of steps or time, and stops `fit` when that is spent.

    The rate warms up over 3% of the budget, holds until 40%, and falls linearly to 0. It changes 200 times in all.
    The clock starts when the callback is made, and time is reserved for the last validation and save.

    Args:
        peak_rate: The highest learning rate. A `MultiOptimizer`'s other groups keep their ratios to its default one.
        steps: The budget in batches.
        seconds: The budget in time. With both, the first to run out ends training.
        clock: A function that gives the time in seconds.

    Example:
        >>> model.compile("adam", msf.SegmentationLoss())
        >>> schedule = msf.BudgetSchedule(1e-3, steps=3)
        >>> history = model.fit(records.dataset("train"), epochs=100, callbacks=[schedule], verbose=0)
        >>> schedule.steps_done
        3
    """

    def __init__(
        self,
        peak_rate: float,
        steps: int | None = None,
        seconds: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__()
        self.peak_rate, self.steps, self.seconds, self._clock = peak_rate, steps, seconds, clock
        self.continue_from(0, 0.0)
        self._last_step_ended: float | None = None
        self._rate_step = -1
        self._reserve = min(0.1 * (seconds or 0), 60.0)

    def continue_from(self, steps: int, seconds: float, preparation: float = 0.0) -> None:
        """The first `preparation` of those seconds came before any step, so the schedule starts after them."""
        self.steps_done, self._started, self.preparation = steps, self._clock() - seconds, preparation

    @property
    def seconds_done(self) -> float:
        return self._clock() - self._started

    @property
    def spent(self) -> float:
        by_steps = self.steps_done / self.steps if self.steps else 0.0
        usable = max((self.seconds or math.inf) - self._reserve - self.preparation, 1e-9)
        by_time = (self.seconds_done - self.preparation) / usable
        return min(1.0, max(by_steps, by_time))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._rate_step = -1
        if self._last_step_ended is not None:
            self._reserve = 1.5 * (self._clock() - self._last_step_ended)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if (rate_step := int(round(self.spent * _RATE_STEPS, 9))) != self._rate_step:
            self._rate_step = rate_step
            self._set_rate(self.peak_rate * rate_factor(rate_step / _RATE_STEPS))

    def _set_rate(self, rate: float) -> None:
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if not isinstance(optimizer, keras.optimizers.MultiOptimizer):
            optimizer.learning_rate = rate
            return
        # The groups keep their ratios to the default one, which comes last. A rate of 0 would lose them.
        scale = max(rate, _MIN_RATE) / float(optimizer.optimizers[-1].learning_rate)
        for group in optimizer.optimizers:
            group.learning_rate = float(group.learning_rate) * scale

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps_done += 1
        self._last_step_ended = self._clock()
        if self.steps_done == 1 and self.spent < 1:
            # The first step compiles, which would use up the time for warming up.
            self.preparation = self.seconds_done
        self.stop_if_spent()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # Validation may have used the reserved time, and one more step would need it again.
        self.stop_if_spent()

    def stop_if_spent(self) -> None:
        if self.spent >= 1:
            self.model.stop_training = True
