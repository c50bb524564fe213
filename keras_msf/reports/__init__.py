"""Self-contained HTML pages about records and scores."""
