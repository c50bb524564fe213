"""From records to `model.fit`: batches and augmentation."""
