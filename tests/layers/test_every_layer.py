"""What every public layer promises, on odd sizes."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_msf import layers
from tests.support import noise, perturb

ONE, TWO = [(7, 9, 20)], [(7, 9, 8)] * 2
MAPS = [(17, 13, 4), (9, 7, 8), (5, 4, 8), (3, 2, 16), (2, 1, 16)]
CASES = {
    "ASPP": ({"filters": 4, "rates": (1, 2)}, ONE),
    "AddFusion": ({}, TWO),
    "AsymmetricConv": ({"filters": 6, "kernel_size": 3}, ONE),
    "CLFMF": ({"main_filters": (6, 5), "side_filters": 3, "asymmetric": True}, ONE),
    "ConvBlock": ({"filters": 5, "strides": 2, "separable": True}, ONE),
    "DRM": ({"filters": 3, "reduction": 2}, ONE),
    "DWT": ({}, ONE),
    "DWTBlock": ({}, ONE),
    "DepthDropout": ({"absent": 0.5}, [(7, 9, 1)]),
    "DepthGeometry": ({}, [(7, 9, 1)]),
    "GuidedUpsampling": ({"factor": 2, "mixing": [[1, 2], [0, 1]]}, [(4, 5, 3), (8, 10, 2)]),
    "IWT": ({"height": 13, "width": 17}, ONE),
    "InverseNSCT": ({"levels": 2, "directions": 2}, ONE),
    "LearnedUpsampling": ({}, ONE),
    "LightweightDecoder": ({"classes": 3, "widths": (8, 8, 6, 4, 4, 4)}, MAPS),
    "MPM": ({"filters": 12, "parts": 3, "rates": (1, 2)}, ONE),
    "MSFDecoder": ({"classes": 3, "widths": (8, 6, 4)}, MAPS[:4]),
    "MaxUnpooling": ({}, [(4, 5, 8), (7, 9, 8)]),
    "NSCT": ({"levels": 2, "directions": 2}, ONE),
    "NSCTPooling": ({"directions": 2, "detail_channels": 3}, ONE),
    "PatchEmbedding": ({"width": 8, "patch_size": 3, "grid": 4}, [(9, 15, 3)]),
    "SEFusion": ({"reduction": 2}, TWO),
    "TokenDropout": ({"rate": 0.3}, ONE),
    "TokenGrid": ({"rows": 3, "columns": 5}, [(16, 8)]),
    "TransformerBlock": ({"heads": 2}, [(7, 8)]),
    "WaveletFusion": ({"reduction": 2}, TWO),
}
FIXED_SIZE = {"DepthGeometry", "GuidedUpsampling", "PatchEmbedding", "TokenGrid", "TransformerBlock"}
every_layer = pytest.mark.parametrize("name", CASES)


def model_of(name, known_size=True, **options):
    arguments, shapes = CASES[name]
    inputs = [keras.Input(shape if known_size else (None, None, shape[-1])) for shape in shapes]
    layer = getattr(layers, name)(**arguments, **options)
    return keras.Model(inputs, layer(inputs if len(inputs) > 1 else inputs[0]))


def inputs_of(name):
    # Eighths are exact in every precision, so that rounding cannot move a maximum.
    return [np.abs(np.round(8 * noise(2, *shape, seed=i))) / 8 for i, shape in enumerate(CASES[name][1])]


def outputs_of(model, name):
    return [
        keras.ops.convert_to_numpy(keras.ops.cast(y, "float32")) for y in keras.tree.flatten(model(inputs_of(name)))
    ]


def test_every_public_layer_has_a_case():
    assert set(CASES) == set(layers.__all__)


@every_layer
def test_declares_its_shapes_and_survives_saving(name, tmp_path):
    model = model_of(name)
    perturb(model)
    outputs = outputs_of(model, name)
    assert [y.shape[1:] for y in outputs] == [y.shape[1:] for y in model.outputs]
    model.save(tmp_path / "layer.keras")
    reloaded = keras.saving.load_model(tmp_path / "layer.keras")
    for before, after in zip(outputs, outputs_of(reloaded, name), strict=True):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("name", sorted(CASES.keys() - FIXED_SIZE))
def test_runs_in_a_graph_of_unknown_size(name):
    fixed, flexible = model_of(name), model_of(name, known_size=False)
    perturb(fixed)
    flexible.set_weights(fixed.get_weights())
    specs = [tf.TensorSpec((None, None, None, shape[-1])) for shape in CASES[name][1]]
    outputs = tf.function(flexible, input_signature=[specs], autograph=False)(inputs_of(name))
    for got, wanted in zip(keras.tree.flatten(outputs), outputs_of(fixed, name), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


@every_layer
@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_bfloat16", 0.04), ("mixed_float16", 0.005)])
def test_mixed_precision_stays_close_and_trains(name, policy, tolerance):
    exact, mixed = model_of(name), model_of(name, dtype=policy)
    perturb(exact)
    mixed.set_weights(exact.get_weights())
    for got, wanted in zip(outputs_of(mixed, name), outputs_of(exact, name), strict=True):
        assert np.abs(got - wanted).max() <= tolerance * np.abs(wanted).max()
    with tf.GradientTape() as tape:
        outputs = keras.tree.flatten(mixed(inputs_of(name), training=True))
        loss = sum(tf.reduce_mean(tf.cast(y, tf.float32) ** 2) for y in outputs)
    # Metres and upsampled scores stay float32.
    is_float32 = name in ("DepthDropout", "GuidedUpsampling")
    assert {y.dtype.name for y in outputs} == {"float32" if is_float32 else policy.removeprefix("mixed_")}
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(loss, mixed.trainable_weights))
