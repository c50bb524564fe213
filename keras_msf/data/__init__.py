"""From folders of frames to TFRecords, and from TFRecords to `tf.data`."""
