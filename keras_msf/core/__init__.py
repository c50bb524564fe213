"""Errors, classes, frames, depth, storage and logging, without TensorFlow or Keras. The commonest names are here."""

from keras_msf.core.classes import VOID, Classes, ClassesLike, Colour
from keras_msf.core.errors import InputError, as_input_error, check_choice, errors_at, refuse_all
from keras_msf.core.frame import Array, Frame, Size, resize_nearest, resize_smooth
from keras_msf.core.logs import logger, warn_about
from keras_msf.core.model_info import DepthUse, ModelInfo
