"""What is measured on held-back images during a run, and what is done about it."""

import functools
import logging
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks.ascent import maximize
from tfadv.data.stream import BatchStream
from tfadv.distribute import Devices
from tfadv.metrics import balanced_accuracy, fit_linear_probe, is_nearly_one_class
from tfadv.models.program import Program
from tfadv.seeds import Seeds
from tfadv.training import shifts
from tfadv.training.byol import AdversarialBYOL
from tfadv.training.finetuner import FineTuner

Labelled = tuple[np.ndarray, np.ndarray]
VALIDATION_STEPS = 10
_SMOOTH_STEPS = 4
_MASKING_GAP = 0.12
_MASKING_IMAGES = 4  # a gap of fewer is chance
_MOST_ATTACK_STEPS = 10
_COLLAPSED_SPREAD = 0.02
_COLLAPSED_RANK = 1.5
_log = logging.getLogger(__name__)


class Monitor:
    """`state` and `best_weights` are saved in every checkpoint."""

    watches_masking = False
    finishing_share = 0.0  # of a timed run, kept for `finish`

    def __init__(self, devices: Devices, batch_size: int) -> None:
        self.devices, self._batch_size = devices, batch_size
        self.state: dict[str, Any] = {}
        self.best_weights: list[np.ndarray] = []

    def validate(self, step: int) -> dict[str, float]:
        raise NotImplementedError

    def finish(self) -> dict[str, Any]:
        """Leaves the weights to keep in the model, and describes them."""
        raise NotImplementedError

    def _in_batches(self, function: Any, *rows: np.ndarray) -> np.ndarray:
        starts = range(0, len(rows[0]), self._batch_size)
        parts = [tuple(values[i : i + self._batch_size] for values in rows) for i in starts]
        return np.concatenate([function(part) for part in parts])


class BestClassifier(Monitor):
    """Keeps the weights with the best balanced accuracy, under attack unless training is clean."""

    def __init__(self, tuner: FineTuner, val: Labelled, devices: Devices, batch_size: int) -> None:
        super().__init__(devices, batch_size)
        self._tuner, self._val = tuner, val
        self._predict = devices.by_rows(self._predictions)
        self.watches_masking = tuner.objective.attack == "pgd"

    def _predictions(self, rows: tuple[tf.Tensor, ...]) -> tf.Tensor:
        """Columns: clean; then under a long attack, and under one as short as in training."""
        images, labels, numbers = rows
        tuner = self._tuner
        model, seeds = tuner.program.frozen(), Seeds.of(tuner.seed, numbers)

        def attacked(loss: Any, noisy_steps: Any, smooth_steps: Any) -> tf.Tensor:
            """The answer after a noisy attack if it is wrong, or else after a smooth one."""
            climb = functools.partial(maximize, lambda x: loss(model(x), labels), images)
            noisy = tf.argmax(model(climb(tuner.threat, noisy_steps, seeds)), -1, tf.int32)
            found = climb(tuner.threat, smooth_steps, smooth=tf.ones_like(labels, tf.bool))
            return tf.where(noisy == labels, tf.argmax(model(found), -1, tf.int32), noisy)

        columns = [tf.argmax(model(images), -1, tf.int32)]
        if tuner.objective.attack:
            # The margin is not the loss that the model has adapted to.
            columns.append(attacked(losses.margin, VALIDATION_STEPS, _SMOOTH_STEPS))
        if self.watches_masking:
            steps = tf.cast(tuner.attack_steps.value, tf.int32)
            columns.append(attacked(losses.log_odds, steps, tf.minimum(steps, _SMOOTH_STEPS)))
        return tf.stack(columns, 1)

    def validate(self, step: int) -> dict[str, float]:
        images, labels = self._val
        if not len(labels):
            return {}
        predictions = self._in_batches(self._predict, images, labels, np.arange(len(labels)))
        right = predictions == labels[:, None]
        results = {"val_accuracy": balanced_accuracy(right[:, 0], labels)}
        score = balanced_accuracy(right.all(1), labels)
        if self._tuner.objective.attack:
            results["val_robust_accuracy"] = score
        usable = not is_nearly_one_class(predictions[:, 0], labels)
        rank = [usable, score if usable else 0.0, results["val_accuracy"] * usable]
        if rank >= self.state.get("rank", [False]):
            self.state = {"rank": rank, "kept": {"step": step, **results}}
            self.best_weights = self._tuner.classifier.get_weights()
        if self.watches_masking:
            self._answer_masking(balanced_accuracy(right[:, 0] & right[:, 2], labels) - score)
        return results

    def _answer_masking(self, gap: float) -> None:
        steps = int(self._tuner.attack_steps.numpy())
        allowed = max(_MASKING_GAP, _MASKING_IMAGES / len(self._val[1]))
        if gap > allowed and steps < _MOST_ATTACK_STEPS:
            self._tuner.attack_steps.assign(more := min(2 * steps, _MOST_ATTACK_STEPS))
            # A model that has learned to hide its gradients goes on to fool a longer attack too.
            self._tuner.classifier.set_weights(self.best_weights)
            _log.warning(
                "The model resists its %d-step training attack %.0f points better than a longer "
                "one, so it may be hiding its gradients. Training goes on with %d steps, from the "
                "best weights so far.",
                steps,
                100 * gap,
                more,
            )

    def finish(self) -> dict[str, Any]:
        if not self.state:
            _log.warning("There are too few images to validate on, so the last weights are kept.")
            return {}
        self._tuner.classifier.set_weights(self.best_weights)
        if not self.state["rank"][0]:
            _log.warning(
                "Every checkpoint predicts nearly one class, so this model is of no use. "
                "Train for longer, or with a smaller --epsilon."
            )
        return {**self.state["kept"], "one_class": not self.state["rank"][0]}


class ShiftedClassifier(BestClassifier):
    """Ends by shifting the best weights' logits towards the weakest classes."""

    finishing_share = 0.03

    def __init__(
        self, tuner: FineTuner, val: Labelled, devices: Devices, stream: BatchStream
    ) -> None:
        super().__init__(tuner, val, devices, stream.batch_size)
        self._stream = stream

    def finish(self) -> dict[str, Any]:
        kept, tuner = super().finish(), self._tuner
        seen = int(tuner.optimizer.iterations.numpy()) * self._batch_size
        # Counted in images and not in seconds, so that every worker and every resume agrees.
        count = min(int(self.finishing_share * seen / shifts.COST_IN_IMAGES), shifts.MOST_IMAGES)
        numbers = self._stream.first_numbers(count)
        if len(numbers) < shifts.LEAST_IMAGES_A_CLASS * tuner.classes:
            return kept
        batches = self._stream.labelled_batches(numbers)
        leads = shifts.measure_leads(tuner.program.frozen(), tuner.threat, self.devices, batches)
        moves = shifts.choose_shifts(leads, tuner.objective.clean_weight)
        bias = tuner.classifier.layers[-1].bias
        bias.assign(bias.numpy() + moves)
        return kept | {"logit_shifts": moves.round(2).tolist()}


class FeatureProbe(Monitor):
    """Watches the encoder for collapse and, where there are labels, scores a linear probe."""

    def __init__(
        self,
        byol: AdversarialBYOL,
        train: Labelled,
        val: Labelled,
        devices: Devices,
        batch_size: int,
    ) -> None:
        super().__init__(devices, batch_size)
        self._train, self._val = train, val
        program = Program(byol.encoder)
        self._encode = devices.by_rows(lambda rows: program.frozen()(rows[0]))

    def validate(self, step: int) -> dict[str, float]:
        features = self._in_batches(self._encode, self._train[0]).astype(float)
        self.state = feature_health(features)
        if len(self._val[1]) and self._train[1].min() >= 0:
            held_back = self._in_batches(self._encode, self._val[0])
            kernel, bias = fit_linear_probe(features, self._train[1])
            guesses = np.argmax(held_back @ kernel + bias, 1)
            self.state["probe_accuracy"] = balanced_accuracy(guesses == self._val[1], self._val[1])
        return dict(self.state)

    def finish(self) -> dict[str, Any]:
        collapsed = (
            self.state["feature_spread"] < _COLLAPSED_SPREAD
            or self.state["feature_rank"] < _COLLAPSED_RANK
        )
        if collapsed:
            _log.warning(
                "The encoder has collapsed: it gives nearly the same features for every image. "
                "Try a smaller --epsilon or --learning_rate, or a larger --target_decay."
            )
        return {**self.state, "collapsed": collapsed}


def feature_health(features: np.ndarray) -> dict[str, float]:
    """How much features vary for their size, and in how many directions (the effective rank)."""
    centred = features - features.mean(0)
    strengths = np.linalg.svd(centred, compute_uv=False) + 1e-12
    shares = strengths / strengths.sum()
    return {
        "feature_spread": float(np.linalg.norm(centred) / (np.linalg.norm(features) + 1e-12)),
        "feature_rank": float(np.exp(-np.sum(shares * np.log(shares)))),
    }
