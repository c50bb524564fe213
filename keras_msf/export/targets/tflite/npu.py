"""A file without any float tensor, for NPUs. It takes frames at the working size, and depth as its logarithm."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_msf.core.depth import log_depth
from keras_msf.export.contract import DEFAULT_SIGNATURE, batch_of_one
from keras_msf.export.graph import save_signatures
from keras_msf.export.targets.base import ExportJob
from keras_msf.export.targets.tflite.flatbuffer import without_float_ends
from keras_msf.export.targets.tflite.metadata import write_tflite
from keras_msf.export.targets.tflite.writer import calibrated, converter_for
from keras_msf.models.preprocessing import resize


def write_npu(job: ExportJob, path: Path) -> None:
    network, scratch = job.network, job.scratch / "npu"
    samples = []
    for frame in job.calibration:
        inputs = batch_of_one(frame.rgb, frame.depth, network.size, network.uses_depth)
        depth = {"log_depth": log_depth(inputs["depth"])} if network.uses_depth else {}
        samples.append({"rgb": inputs["rgb"].astype(np.float32)} | depth)
    # So that the colour's scale is exactly 1, whatever the frames hold.
    samples[0]["rgb"][0, 0, 0] = 0, 255, 0
    specs = [tf.TensorSpec(plane.shape, tf.float32, name) for name, plane in samples[0].items()]

    def label(*planes: tf.Tensor) -> dict[str, tf.Tensor]:
        """`decide`, in the few operators that NPUs have."""
        logits = network.coarse_logits(dict(zip(samples[0], planes, strict=True)))
        logits = resize(logits, *network.size[::-1], "bilinear")
        confidence = tf.reduce_max(tf.nn.softmax(logits * (1 / network.temperature)), -1)
        return {"labels": tf.argmax(logits, -1, tf.int32), "confidence": confidence}

    save_signatures(network, {DEFAULT_SIGNATURE: (label, specs)}, scratch)
    converter = converter_for(scratch)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    content = without_float_ends(calibrated(converter, samples, fully_quantize=True))
    write_tflite(path, content, network.info, network.known_frames)
