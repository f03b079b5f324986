class StreamerError(Exception):
    """The base of this package's errors."""


class Unavailable(StreamerError):
    """Retries ran out. An update may have been stored, so send it again with the same update_id."""


class Denied(StreamerError):
    """A credential, a certificate or a permission is wrong. Trying again cannot help."""


class NotFound(StreamerError):
    """The pipeline has no such release, topic or receipt, or gives out no tasks."""


class Rejected(StreamerError):
    """An update, a report or a check-in was refused and not stored."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"
