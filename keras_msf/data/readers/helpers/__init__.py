"""What the readers are built from: file pairing, class lists, label tables, split lists and annotation formats."""
