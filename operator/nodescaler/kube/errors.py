"""The ways in which a call to the API server fails."""

from collections.abc import Sequence


class ApiError(Exception):
    """A failed call. `status` is the HTTP status, or 0 when no answer came: a write may then have happened."""

    def __init__(
        self,
        status: int,
        reason: str = "",
        message: str = "",
        causes: Sequence[str] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.causes = list(causes)
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.status} {self.reason}: {self.message}" if self.status else self.message


class WriteRefused(ApiError):
    """A write that never left, because this replica may not write."""

    def __init__(self, message: str = "this replica does not hold the Lease") -> None:
        super().__init__(0, "WriteRefused", message)


class BadCredentials(ApiError):
    """The kubeconfig or service account cannot be used, so nothing was sent."""

    def __init__(self, message: str) -> None:
        super().__init__(0, "BadCredentials", message)
