import keras
import numpy as np
import pytest

import keras_msf as msf
from tests.support import random_frames
from tests.tiny import SHIPPED, small


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("name", SHIPPED)
def test_every_network_trains_in_mixed_precision(name, policy):
    keras.config.set_dtype_policy(policy)
    model = small(name, size=(42, 42))
    # Plain SGD keeps the step's graph small.
    model.compile(keras.optimizers.SGD(0.01), msf.SegmentationLoss(overlap_weight=1))
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer) == (policy == "mixed_float16")
    frames = random_frames(2, 42, 42)
    # White at the greatest distance is what the Haar transform's gain of 4 makes largest.
    frames["rgb"][0], frames["depth"][0, :20] = 255, 999
    labels = (frames["rgb"][..., 0] > 128).astype("uint8")
    before = [weight.numpy() for weight in model.trainable_weights]
    assert model.train_on_batch(frames, np.full_like(labels, 255)) == 0
    # Loss scaling skips steps until it has found its scale.
    for _ in range(16):
        assert np.isfinite(model.train_on_batch(frames, labels))
        if int(model.optimizer.iterations) == 3:
            break
    assert int(model.optimizer.iterations) == 3
    assert all(weight.dtype == "float32" and np.isfinite(weight.numpy()).all() for weight in model.weights)
    assert np.mean([(old != new.numpy()).any() for old, new in zip(before, model.trainable_weights, strict=True)]) > 0.3
