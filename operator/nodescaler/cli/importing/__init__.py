"""Turns a Cluster Autoscaler installation into our objects."""
