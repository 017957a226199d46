"""The operator: Kopf handlers and timers, the reconciler, and actuation."""
