"""Our attacks against the reference AutoAttack, ART and Foolbox, on the same weights and images.

python -m benchmarks.attacks --dataset=EUROSAT_1K [--part=ensembles|six]
"""

import argparse
import pathlib

import numpy as np

from benchmarks.describe import describe
from benchmarks.harness import command, isolated, machine, record, show, timed

EPSILON = 8 / 255
BATCH = 128
MODELS = {
    "undefended": ["--objective=standard"],
    "pgd10": ["--objective=pgd", "--attack_steps=10"],
    "one_step": ["--objective=fgsm"],
}
# Images, and the budget in tfadv's terms. The peers below are given the same.
SIX = {
    "fgsm": (500, ""),
    "pgd": (128, "pgd.steps=40"),
    "cw": (8, "cw.steps=50,cw.searches=3,cw.first_constant=1"),
    "deepfool": (16, "deepfool.steps=50"),
    "square": (128, "square.queries=200"),
    "hopskipjump": (8, "hopskipjump.steps=4"),
}
MINIMUM_NORM = ("cw", "deepfool", "hopskipjump")


def train(name, options):
    run = pathlib.Path(options.work_dir, name)
    flags = [f"--dataset={options.dataset}", f"--run_dir={run}", "--image_size=32", "--steps=300"]
    command("--mode=finetune", "--encoder=small", "--weight_decay=0.1", *flags, *MODELS[name])
    return str(run / "classifier.keras")


def load_images(path, dataset, count):
    from tfadv.data.catalog import label_numbers, open_catalog
    from tfadv.data.examples import stratified_sample
    from tfadv.data.store import ImageStore
    from tfadv.models.keras_files import load_keras

    model, card = load_keras(path)
    examples = stratified_sample(open_catalog(dataset)["test"], count, 0)
    x = ImageStore(examples, card.spec).images(range(len(examples)))
    y = np.array(label_numbers(examples, card.class_names))
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order], y[order]
    return x, y, model.predict(x, verbose=0).argmax(1) == y, describe(model)


def our_ensemble(path, x, y, preset):
    """Everything after loading the model is timed, tracing included."""
    import keras

    import tfadv
    from tfadv.evaluation import library

    model = keras.saving.load_model(path)
    found, seconds = timed(library.attack, model, x, y, tfadv.ThreatModel("linf", EPSILON), preset)
    assert np.abs(found - x).max() <= EPSILON + 1e-6
    return float((model.predict(found, verbose=0).argmax(1) == y).mean()), seconds


def reference_ensemble(description, x, y):
    import torch
    from pyautoattack import AutoAttack

    from benchmarks.torch_twin import from_description

    model = from_description(description).requires_grad_(False)
    images, labels = torch.tensor(x).permute(0, 3, 1, 2).contiguous(), torch.tensor(y)
    attack = AutoAttack(model, norm="Linf", eps=EPSILON, version="standard", device="cpu", seed=0)
    (found, _), seconds = timed(attack.run_standard_evaluation, images, labels, batch_size=BATCH)
    return float((model(found).argmax(1) == labels).float().mean()), seconds


def our_attacks(model, x):
    import tfadv
    from tfadv.attacks.suites import build_suite
    from tfadv.attacks.victim import Victim
    from tfadv.models.program import Program

    victim = Victim(Program(model).frozen())

    def runner(name):
        threat = tfadv.ThreatModel("l2" if name in MINIMUM_NORM else "linf", EPSILON)
        attack = build_suite(name, threat, SIX[name][1]).trials[name].attack
        return lambda x, y: attack.perturb(
            victim, x, y.astype(np.int32), threat, tfadv.Seeds.of(0, np.arange(len(y)))
        )

    return {name: runner(name) for name in SIX}


def compiled(model, x):
    """The peers get the model as a graph, which is much faster than eager Keras."""
    import tensorflow as tf

    graph = tf.function(model, input_signature=[tf.TensorSpec((None, *x.shape[1:]))])
    return lambda images, training=False: graph(tf.cast(images, tf.float32))


def foolbox_attacks(model, x):
    import foolbox
    import tensorflow as tf

    wrapped, attacks = foolbox.TensorFlowModel(compiled(model, x), (0, 1)), foolbox.attacks
    chosen = {
        "fgsm": attacks.FGSM(),
        "pgd": attacks.LinfPGD(steps=40, rel_stepsize=0.125),
        "cw": attacks.L2CarliniWagnerAttack(binary_search_steps=3, steps=50, initial_const=1.0),
        "deepfool": attacks.L2DeepFoolAttack(steps=50),
        "hopskipjump": attacks.HopSkipJumpAttack(steps=4),
    }

    def runner(name):
        def run(images, labels, **options):
            arguments = wrapped, tf.constant(images), tf.constant(labels, tf.int64)
            budget = None if name in MINIMUM_NORM else EPSILON
            try:
                return chosen[name](*arguments, epsilons=budget, **options)[1].numpy()
            except ValueError:
                if options or name != "hopskipjump":
                    raise
                # Noise is in the image's own class, so Foolbox must be handed a start.
                classes = np.argmax(wrapped(tf.constant(x)), 1)
                starts = x[[np.argmax(classes != label) for label in labels]]
                return run(images, labels, starting_points=tf.constant(starts))

        return run

    return {name: runner(name) for name in chosen}


def art_attacks(model, x):
    import keras
    from art.attacks import evasion
    from art.estimators.classification import TensorFlowV2Classifier

    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    classes = model.output_shape[-1]
    wrapped = TensorFlowV2Classifier(
        compiled(model, x), classes, x.shape[1:], loss, clip_values=(0, 1)
    )
    quiet = {"batch_size": BATCH, "verbose": False}
    chosen = {
        "fgsm": evasion.FastGradientMethod(wrapped, eps=EPSILON, batch_size=BATCH),
        "pgd": evasion.ProjectedGradientDescent(
            wrapped, eps=EPSILON, eps_step=EPSILON / 8, max_iter=40, num_random_init=1, **quiet
        ),
        "cw": evasion.CarliniL2Method(
            wrapped, binary_search_steps=3, max_iter=50, initial_const=1.0, **quiet
        ),
        "deepfool": evasion.DeepFool(wrapped, max_iter=50, epsilon=0.02, **quiet),
        "square": evasion.SquareAttack(wrapped, max_iter=200, eps=EPSILON, **quiet),
        "hopskipjump": evasion.HopSkipJump(wrapped, max_iter=4, **quiet),
    }
    one_hot = np.eye(classes, dtype=np.float32)
    return {
        name: lambda x, y, a=attack: a.generate(x, one_hot[y]) for name, attack in chosen.items()
    }


def run_six(build, path, x, y):
    """Each attack runs once on two images first, so that nobody's tracing is timed."""
    import keras

    model, results = keras.saving.load_model(path), {}
    for name, attack in build(model, x).items():
        images, labels = x[: SIX[name][0]], y[: SIX[name][0]]
        if not (build is art_attacks and name in MINIMUM_NORM):  # already traced by then, and slow
            attack(images[:2], labels[:2])
        found, seconds = timed(attack, images, labels)
        fell = model.predict(found, verbose=0).argmax(1) != labels
        results[name] = {"images": len(labels), "seconds": seconds, "success": float(fell.mean())}
        if name in MINIMUM_NORM:
            distances = np.linalg.norm((found - images).reshape(len(found), -1), axis=1)
            results[name]["median_l2"] = float(np.median(np.where(fell, distances, 1e9)))
        else:
            assert np.abs(found - images).max() <= EPSILON + 1e-6
    return results


def ensembles(name, path, x, y, right, description):
    runs = {
        "fast": (our_ensemble, path, x, y, "fast"),
        "reference": (reference_ensemble, description, x, y),
        "autoattack": (our_ensemble, path, x, y, "autoattack"),
    }
    for tool, run in runs.items():
        (accuracy, seconds), memory = isolated(*run)
        figures = {"clean": float(right.mean()), "robust": accuracy, "seconds": seconds}
        yield {"model": name, "tool": tool, "images": len(y), **figures, "peak_mb": memory}


def six(name, path, x, y, right, description):
    tools = {"tfadv": our_attacks, "foolbox": foolbox_attacks, "art": art_attacks}
    for tool, build in tools.items():
        results, memory = isolated(run_six, build, path, x[right], y[right])
        for attack, figures in results.items():
            yield {"model": name, "tool": tool, "attack": attack, **figures, "peak_mb": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="demo")
    parser.add_argument("--work_dir", default="runs/benchmarks")
    parser.add_argument("--images", type=int, help="500 for six, 160 for ensembles")
    parser.add_argument("--part", choices=("ensembles", "six"))
    parser.add_argument("--models", default=",".join(MODELS))
    options = parser.parse_args()
    show(machine())
    for part, images in ((six, 500), (ensembles, 160)):
        if options.part in (None, part.__name__):
            rows = []
            for name in options.models.split(","):
                path = train(name, options)
                data, _ = isolated(load_images, path, options.dataset, options.images or images)
                rows += map(show, part(name, path, *data))
                record(f"attacks_{part.__name__}", rows)


if __name__ == "__main__":
    main()
