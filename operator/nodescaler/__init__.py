"""A Kubernetes node autoscaler."""

import os

# Our matrices are small. A thread per core would only spin, and pass the container's CPU limit.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
