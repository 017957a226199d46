"""A Kubernetes node autoscaler."""
