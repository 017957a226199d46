"""Applies manifests to a picture of the cluster, as the API server and the controllers would."""
