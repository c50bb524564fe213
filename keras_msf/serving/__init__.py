"""The embedded server for TF Serving's gRPC API."""
