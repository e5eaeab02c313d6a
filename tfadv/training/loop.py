"""Runs a trainer's steps through `strategy.run`, with schedules, logs and checkpoints."""

import contextlib
import functools
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.data.stream import BatchStream
from tfadv.distribute import Devices
from tfadv.errors import RunStopped
from tfadv.progress import progress_bar
from tfadv.runs import RunDir
from tfadv.training import checkpoints
from tfadv.training.clock import Clock, Position
from tfadv.training.monitors import Monitor
from tfadv.training.optimizers import rate_factor
from tfadv.training.trainer import Trainer

LOG_EVERY = 10
CHECKPOINT_SECONDS = 30.0
RAMP = 0.2  # ε rises over this share of a run: at full strength from the start, learning stalls
_ACCURACY_DECAY = 0.9
_SUSPICIOUS_LEAP = 0.2
_log = logging.getLogger(__name__)


def compile_step(trainer: Trainer, devices: Devices) -> Callable[[Any], dict[str, tf.Tensor]]:
    """One `tf.function` for the whole step, under XLA where that is the faster way."""
    strategy = devices.strategy
    alone = strategy is tf.distribute.get_strategy()
    trainer.jit_attack = devices.uses_xla and not alone

    def step(batch: Any) -> dict[str, tf.Tensor]:
        return strategy.experimental_local_results(strategy.run(trainer.train_step, (batch,)))[0]

    return tf.function(step, autograph=False, jit_compile=devices.uses_xla and alone)


class TrainingLoop:
    def __init__(
        self,
        trainer: Trainer,
        monitor: Monitor,
        stream: BatchStream,
        clock: Clock,
        run: RunDir,
        checkpoint_every: int | None,
    ) -> None:
        self._trainer, self._monitor, self._stream = trainer, monitor, stream
        self._clock, self._run, self._checkpoint_every = clock, run, checkpoint_every
        self._devices = monitor.devices
        self._peak_rate = float(trainer.optimizer.learning_rate.numpy())
        self._position, self._learned = Position(), set[int]()
        self._recent: list[dict[str, float]] = []

    def run(self) -> tuple[Position, set[int]]:
        """Trains to the end. Returns where that is, and the hashes of the images learned from."""
        if saved := self._run.load_checkpoint():
            self._position, self._learned = checkpoints.restore(saved, self._trainer, self._monitor)
            self._clock.resume(self._position)
            _log.info("Resuming at step %d.", self._position.step)
        self._run.rewind_metrics(self._position.step)
        writer = tf.summary.create_noop_writer()
        if self._run.writes:
            writer = tf.summary.create_file_writer(self._run.tensorboard)
        with writer.as_default(), _deferred_signals() as interrupted:
            self._train(interrupted)
        writer.close()
        return self._position, self._learned

    def _train(self, interrupted: threading.Event) -> None:
        position, marks = self._position, self._clock.validation_marks
        dataset = functools.partial(self._stream.dataset, position.step)
        batches = iter(self._devices.strategy.distribute_datasets_from_function(dataset))
        step = compile_step(self._trainer, self._devices)
        saved_at = time.monotonic()
        with progress_bar("Training", 1.0, position.progress, disable=not self._run.writes) as bar:
            while position.progress < 1:
                self._take_step(step, next(batches))
                position.progress, stop = self._devices.agree(
                    self._clock.progress(position), interrupted.is_set()
                )
                reached = sum(position.progress >= mark for mark in marks)
                due = reached > position.validations or self._accuracy_has_leapt()
                measured = self._validate(reached) if due else {}
                ends = stop or position.progress >= 1
                if measured or ends or position.step == 1 or position.step % LOG_EVERY == 0:
                    bar.set_postfix(
                        step=position.step, loss=self._write_line(measured), refresh=False
                    )
                bar.update(position.progress - bar.n)
                if ends or self._checkpoint_is_due(saved_at):
                    self._save()
                    saved_at = time.monotonic()
                if stop and position.progress < 1:
                    raise RunStopped(f"Stopped at step {position.step}. The same command resumes.")

    def _take_step(self, step: Callable[[Any], dict[str, tf.Tensor]], batch: Any) -> None:
        trainer, position = self._trainer, self._position
        self._stream.store.raise_failure()
        trainer.optimizer.learning_rate.assign(self._peak_rate * rate_factor(position.progress))
        trainer.strength.assign(min(1.0, 0.1 + 0.9 * position.progress / RAMP))
        results = {name: float(value) for name, value in step(batch).items()}
        position.step, position.seconds = position.step + 1, self._clock.seconds
        if position.step == 1:
            position.first_step_seconds = position.seconds
        if not math.isfinite(results["loss"]):
            raise self._diverged()
        self._recent.append(results)
        change = results.get("accuracy", 0.0) - position.recent_accuracy
        position.recent_accuracy += (1 - _ACCURACY_DECAY) * change
        if position.validations:
            position.lowest_accuracy = min(position.lowest_accuracy, position.recent_accuracy)

    def _accuracy_has_leapt(self) -> bool:
        """The first sign of hidden gradients, which can ruin a model within a hundred steps."""
        rise = self._position.recent_accuracy - self._position.lowest_accuracy
        return self._monitor.watches_masking and rise > _SUSPICIOUS_LEAP

    def _diverged(self) -> RunStopped:
        return RunStopped(
            f"Training gave NaN or infinity at step {self._position.step}. The last good "
            "checkpoint is kept. Try a smaller --learning_rate in a new --run_dir."
        )

    def _validate(self, reached: int) -> dict[str, float]:
        position = self._position
        if not all(np.isfinite(weights).all() for weights in self._trainer.get_weights()):
            raise self._diverged()
        measured = self._monitor.validate(position.step)
        position.validations, position.lowest_accuracy = reached, position.recent_accuracy
        position.validation_seconds = self._clock.seconds - position.seconds
        position.seconds = self._clock.seconds
        if measured and self._run.writes:
            text = ", ".join(f"{name} {value:.3f}" for name, value in measured.items())
            _log.info("Step %d: %s", position.step, text)
        return measured

    def _write_line(self, measured: dict[str, float]) -> float:
        """Logs the means since the line before, and returns the loss."""
        position = self._position
        means = {name: float(np.mean([r[name] for r in self._recent])) for name in self._recent[0]}
        self._recent.clear()
        values = means | measured
        self._run.append_metrics({"step": position.step, "seconds": position.seconds, **values})
        for name, value in values.items():
            tf.summary.scalar(name, value, position.step)
        return means["loss"]

    def _checkpoint_is_due(self, saved_at: float) -> bool:
        if self._checkpoint_every:
            return self._position.step % self._checkpoint_every == 0
        return time.monotonic() - saved_at > CHECKPOINT_SECONDS

    def _save(self) -> None:
        if self._run.writes:
            self._learned |= self._stream.store.learned_digests()
            arrays = checkpoints.capture(
                self._trainer, self._monitor, self._position, self._learned
            )
            if not checkpoints.all_finite(arrays):
                raise self._diverged()
            self._run.save_checkpoint(arrays)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM asks for a checkpoint. The second acts as usual."""
    interrupted = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    usual = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def handle(number: Any, _: Any) -> None:
        interrupted.set()
        signal.signal(number, usual[number])

    for number in numbers:
        signal.signal(number, handle)
    try:
        yield interrupted
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
