"""Queue names."""


def full_path(queue: str) -> str:
    return queue if queue == "root" or queue.startswith("root.") else f"root.{queue}"
