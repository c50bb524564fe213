"""Temperature scaling (Guo et al., 2017), so that a pixel's confidence is the probability that its label is right."""

import math

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from keras_msf.core import Array

# A few frames that are all right, or all wrong, would send the temperature to 0 or infinity.
_MAX_FACTOR = 4.0


def fit_temperature(logits: Array, labels: Array) -> float:
    """Minimise the Brier score of the confidence, for [pixels, classes] logits and [pixels] labels."""
    correct = logits.argmax(-1) == labels

    def error(log_temperature: float) -> float:
        return float(np.mean((softmax(logits / math.exp(log_temperature), -1).max(-1) - correct) ** 2))

    limit = math.log(_MAX_FACTOR)
    return round(math.exp(minimize_scalar(error, bounds=(-limit, limit), options={"xatol": 0.005}).x), 3)
