"""The `msf` command: argument parsing and printing only."""
