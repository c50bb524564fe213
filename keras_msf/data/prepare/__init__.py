"""`msf prepare`: auditing a dataset, splitting it, and writing its shards."""
