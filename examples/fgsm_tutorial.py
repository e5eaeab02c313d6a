"""The FGSM tutorial's two trainings, on a two-class Keras model of your own."""

import tfadv  # before TensorFlow, so that it can turn on oneDNN

# isort: split
import keras
import numpy as np


def synthetic_images(count, seed):
    """Class 1 has a bright square, which survives an attack, and a faint tint, which does not."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    images = rng.normal(0.4, 0.02, (count, 16, 16, 3))
    images[..., 0] += 0.03 * labels[:, None, None]
    images[(labels == 1) ^ (rng.random(count) < 0.1), 6:9, 6:9] += 0.4
    return images.clip(0, 1).astype("float32"), labels


def my_model():
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Rescaling(10, -4),
            layers.Conv2D(8, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(1, activation="sigmoid"),
        ]
    )


keras.utils.set_random_seed(0)
train, test = synthetic_images(512, 0), synthetic_images(200, 1)
threat = tfadv.ThreatModel("linf", 8 / 255)
results = {}

for objectives in (["standard"], ["standard", "fgsm"], ["mixed"]):
    model = my_model()
    for objective in objectives:
        tfadv.FineTuner(model, objective, threat).fit(*train, epochs=8, verbose=0)
    report = tfadv.evaluate(model, *test, threat, attacks="fgsm,pgd")
    name = ", then ".join(objectives)
    results[name] = report["robust_accuracy"]
    print(f"{name}: {report['clean_accuracy']:.0%} clean, {results[name]:.0%} under attack")
