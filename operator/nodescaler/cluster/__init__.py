"""Compact records of nodes, pods and groups, and the snapshot that holds them."""
