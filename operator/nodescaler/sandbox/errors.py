class SandboxError(Exception):
    """The sandbox cannot do what was asked; the message says why."""
