"""From folders of frames to TFRecords, and from TFRecords to batches.

Each subpackage imports only from those after it: prepare, readers, records, pipeline.
"""
