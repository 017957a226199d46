"""A client of Cluster Autoscaler's external gRPC provider protocol."""

import os

# gRPC's core writes its own chatter to stderr, between the lines of our log. It reads this when it is imported.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
