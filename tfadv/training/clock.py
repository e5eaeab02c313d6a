"""How far a run has come, in steps or in wall time, summed over resumes."""

import dataclasses
import time

_SAVING_SECONDS = 1.0


@dataclasses.dataclass
class Position:
    """Where a run stands. It is saved in every checkpoint."""

    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    first_step_seconds: float = 0.0
    validation_seconds: float = 0.0
    validations: int = 0
    recent_accuracy: float = 0.0
    lowest_accuracy: float = 1.0  # of `recent_accuracy`, since the last validation


class Clock:
    """`started` is the `time.monotonic()` at which this process began working on the run."""

    def __init__(self, steps: int | None, minutes: float | None, started: float) -> None:
        self._steps, self._minutes, self._started = steps, minutes, started
        self._earlier_seconds = 0.0

    def resume(self, position: Position) -> None:
        self._earlier_seconds = position.seconds

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def validation_marks(self) -> list[float]:
        """Few in a short run, where they would take its time, and late, where the best lies."""
        long = self._steps >= 4000 if self._steps else (self._minutes or 0) >= 8
        return [0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95, 1.0] if long else [0.5, 0.8, 1.0]

    def progress(self, position: Position) -> float:
        if self._steps:
            return position.step / self._steps
        # Start-up is over before the schedule begins, and the last validation must still fit.
        reserve = position.validation_seconds + _SAVING_SECONDS
        available = 60 * (self._minutes or 0) - reserve - position.first_step_seconds
        used = position.seconds - position.first_step_seconds
        return 1.0 if used >= available else max(used / available, position.progress)
