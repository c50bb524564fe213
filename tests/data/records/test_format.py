"""Our messages and framing give the bytes that TensorFlow's own give."""

import pytest
import tensorflow as tf

import keras_msf as msf
from keras_msf.data.records import tfrecord


def test_tensorflow_would_write_the_same_shard(small_records, tmp_path):
    shard = next(small_records.folder.glob("train-*"))
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in tf.data.TFRecordDataset(str(shard)).as_numpy_iterator():
            writer.write(tf.train.Example.FromString(record).SerializeToString(deterministic=True))
    assert len(tfrecord.index(shard)) == 10
    assert (tmp_path / "theirs").read_bytes() == shard.read_bytes()


@pytest.mark.parametrize(("position", "cause"), [(4, "past the end"), (100, "checksum is wrong")])
def test_a_flipped_bit_is_noticed(small_records, position, cause):
    shard = next(small_records.folder.glob("val-*"))
    content = bytearray(shard.read_bytes())
    content[position] ^= 1
    shard.write_bytes(content)
    with pytest.raises(msf.InputError, match=f"is damaged: .*{cause}"):
        list(small_records.frames("val"))
