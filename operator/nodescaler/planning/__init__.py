"""A snapshot in, a plan with its reasons out. Nothing here does I/O."""
