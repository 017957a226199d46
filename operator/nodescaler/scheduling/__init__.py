"""May this pod run there, and if not, why: one module per kube-scheduler filter."""
