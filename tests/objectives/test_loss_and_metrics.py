import math

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from keras_msf.core.scores import Confusion

TRUTH = np.array([[[0, 0, 0, 1, 1, 255]]], "uint8")
PREDICTED = np.array([[[0, 0, 1, 1, 2, 3]]], "uint8")


def test_loss_is_the_weighted_mean_over_labelled_pixels():
    logits = np.log([[[[0.5, 0.5], [0.75, 0.25], [0.01, 0.99]]]])
    labels = np.array([[[0, 1, 255]]], "uint8")
    assert float(msf.SegmentationLoss([1, 3])(labels, logits)) == pytest.approx((math.log(2) + 3 * math.log(4)) / 4)
    assert float(msf.SegmentationLoss()(labels[..., None], logits)) == pytest.approx(math.log(8) / 2)


def test_a_batch_of_void_has_no_loss_and_no_gradient():
    logits = tf.Variable(tf.ones((1, 2, 2, 3)))
    with tf.GradientTape() as tape:
        loss = msf.SegmentationLoss([1, 2, 0])(np.full((1, 2, 2), 255, "uint8"), logits)
    assert float(loss) == 0
    assert not tape.gradient(loss, logits).numpy().any()


def test_float16_logits_do_not_overflow_the_loss():
    keras.config.set_dtype_policy("mixed_float16")
    loss = msf.SegmentationLoss()(np.zeros((1, 480, 640), "uint8"), tf.zeros((1, 480, 640, 2), tf.float16))
    assert (loss.dtype, float(loss)) == ("float32", pytest.approx(math.log(2), rel=1e-4))


def test_the_wrong_number_of_classes_is_refused():
    with pytest.raises(ValueError, match="2 class weights for 4 classes"):
        msf.SegmentationLoss([1, 1])(TRUTH, np.eye(4)[PREDICTED])
    with pytest.raises(ValueError, match="counts 3 classes"):
        msf.MeanIoU(3)(TRUTH, np.eye(4)[PREDICTED])


# Class 2 is predicted but absent, so it counts in mIoU alone. Class 3 is predicted only on void.
@pytest.mark.parametrize(
    ("metric", "wanted"),
    [(msf.MeanIoU, (2 / 3 + 1 / 3 + 0) / 3), (msf.MeanAccuracy, (2 / 3 + 1 / 2) / 2), (msf.PixelAccuracy, 3 / 5)],
)
def test_scores_worked_by_hand(metric, wanted):
    counter = metric.from_config(metric(4).get_config())
    assert float(counter(TRUTH, np.eye(4)[PREDICTED])) == pytest.approx(wanted)
    confusion = Confusion(4)
    confusion.add(TRUTH, PREDICTED)
    assert getattr(confusion, counter.name) == pytest.approx(wanted)


def test_counts_stay_exact_beyond_float32():
    metric, pixels = msf.MeanIoU(2), 1001 * 1001
    for _ in range(19):
        metric.update_state(np.zeros((1, 1001, 1001), "uint8"), tf.zeros((1, 1001, 1001, 2)))
    assert metric.confusion_matrix.tolist() == [[19 * pixels, 0], [0, 0]]
    metric.reset_state()
    assert not metric.confusion_matrix.any()


def test_frames_with_no_weight_are_not_counted():
    metric = msf.PixelAccuracy(2)
    metric.update_state(np.array([[[0]], [[1]]]), np.array([[[[1.0, 0]]]] * 2), sample_weight=np.array([1.0, 0]))
    assert metric.confusion_matrix.tolist() == [[1, 0], [0, 0]]


def test_overlap_and_smoothing_match_a_case_worked_by_hand():
    chances = np.array([[[[0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [0.1, 0.1, 0.8]]]], "float32")
    labels, logits = np.array([[[0, 0, 255]]]), np.log(chances)
    entropy = (np.log(2) + np.log(4)) / 2
    # Only class 0 is present. Of its 2 pixels 0.75 is predicted, and nothing else is.
    assert float(msf.SegmentationLoss(overlap_weight=2)(labels, logits)) == pytest.approx(entropy + 2 * (1 - 0.75 / 2))
    smoothed = 0.7 * entropy + 0.3 * np.log(2 * 4 * 4) / 3
    assert float(msf.SegmentationLoss(label_smoothing=0.3)(labels, logits)) == pytest.approx(smoothed)
    assert float(msf.SegmentationLoss(overlap_weight=1, label_smoothing=0.1)(labels * 0 + 255, logits)) == 0
