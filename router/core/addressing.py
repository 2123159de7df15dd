"""How a caller says that a change is for every member."""

from router.core.federation import Federation


def word_for_all(federation: Federation) -> str:
    """A member's id comes before the word, even a removed member's: a change for it must not reach the others."""
    return "*" if "all" in federation.by_id else "all"


def means_all(federation: Federation, name: str) -> bool:
    return name in ("*", word_for_all(federation))
