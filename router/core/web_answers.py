"""An RM's answers over HTTP, in the two forms that the core knows: bytes, and HadoopError."""

from yarnproto import errors
from yarnproto.errors import HadoopError

REST_PREFIX = "/ws/v1/cluster"
STATUS_BYTES = 3


def web_answer(body: bytes, status: int = 200) -> bytes:
    return b"%d%b" % (status, body)


def status_and_body(answer: bytes) -> tuple[int, memoryview]:
    """The core's own empty answer says that a submit was accepted."""
    return int(answer[:STATUS_BYTES] or 202), memoryview(answer)[STATUS_BYTES:]


class WebRefusal(HadoopError):
    """It reaches the caller as the RM wrote it."""

    def __init__(self, status: int, content_type: str, body: bytes, key: str = "") -> None:
        message = body[:2000].decode(errors="replace")
        # A missing attempt, or a wrong web address, is a 404 too.
        absences = (f"app with id: {key} not found", f"Application with id '{key}' doesn't exist")
        class_name = errors.ACCESS_CONTROL if status in (401, 403) else errors.YARN
        if status == 404 and any(words in message.replace("&apos;", "'") for words in absences):
            class_name = errors.APPLICATION_NOT_FOUND
        super().__init__(class_name, message)
        self.status = status
        self.content_type = content_type
        self.body = body
