"""A plan and its outcome as status, events, metrics and logs."""
