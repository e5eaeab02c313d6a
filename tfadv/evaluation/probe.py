"""Lets a pre-trained encoder be attacked, by giving it a linear classifier."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfadv.attacks.victim import Victim
from tfadv.data.catalog import Catalog, label_numbers
from tfadv.data.examples import stratified_sample
from tfadv.data.store import ImageStore, digests_of
from tfadv.distribute import Devices
from tfadv.errors import UserError
from tfadv.metrics import fit_linear_probe
from tfadv.models.loading import LoadedModel

NOTE = "This is an encoder, scored with a linear classifier fitted to the clean training images."
_MOST_IMAGES = 5000
_BATCH = 256
_SHARPNESS = 10.0  # least squares gives scores from 0 to 1, and attacks expect logits


def with_linear_probe(encoder: LoadedModel, catalog: Catalog, devices: Devices) -> LoadedModel:
    examples = stratified_sample(catalog["train"], _MOST_IMAGES, 0)
    store = ImageStore(examples, encoder.card.spec, digests_of(catalog["test"]))
    examples = [example for i, example in enumerate(examples) if not store.is_held_out(i)]
    names = sorted({example.label or "" for example in examples})
    if len(names) < 2:
        raise UserError(f"{encoder.name} is an encoder. Scoring it needs labelled training images.")
    store, runner = (
        ImageStore(examples, encoder.card.spec, cache=False),
        Victim(encoder.fast, devices),
    )
    features = np.concatenate([runner.scores(images) for images in store.batches(_BATCH)])
    fitted = fit_linear_probe(features.astype(float), np.array(label_numbers(examples, names)))
    kernel, bias = (tf.constant(_SHARPNESS * part, tf.float32) for part in fitted)
    learned = encoder.card.learned | store.learned_digests()
    return dataclasses.replace(
        encoder,
        card=dataclasses.replace(encoder.card, class_names=names, learned=learned),
        exact=lambda images: encoder.exact(images) @ kernel + bias,
        fast=lambda images: encoder.fast(images) @ kernel + bias,
        output="logits",
    )
