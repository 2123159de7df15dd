"""Store URLs, and how to show them without their passwords."""

import re

from statestore.backend import Backend, StoreError

_FORMS = "sqlite:///FILE, postgresql://..., mysql://..., redis://... or redis+sentinel://..."


def backend_for(url: str) -> Backend:
    """Makes no connection yet. Each back end is imported only when it is used, which saves time and memory."""
    scheme, separator, rest = url.strip().partition("://")
    family, url = scheme.lower().partition("+")[0] if separator else "", f"{scheme.lower()}://{rest}"
    # Parsers would take part of such a password for the host, and then name it in their errors.
    if family != "sqlite" and re.search("[@/?#].*@", rest):
        raise StoreError("write @, /, ? and # in its user name and password as %40, %2F, %3F and %23")
    try:
        if family in ("redis", "rediss"):
            from statestore.redis.backend import RedisBackend

            return RedisBackend(url)
        from statestore.sql.backend import SqlBackend
        from statestore.sql.dialects import MYSQL, POSTGRESQL, SQLITE

        dialects = {
            "sqlite": SQLITE,
            "postgresql": POSTGRESQL,
            "postgres": POSTGRESQL,
            "mysql": MYSQL,
            "mariadb": MYSQL,
        }
        return SqlBackend(url, dialects[family])
    except KeyError, ValueError:
        raise StoreError(f"a store URL looks like {_FORMS}") from None


def without_password(url: str) -> str:
    """Errs on the side of hiding, since the URL may be malformed."""
    if url.lower().startswith("sqlite:"):
        return url
    hidden = re.sub(r"((?:passw(?:or)?d|secret|scram_\w+_key)=)[^&]*", r"\1***", url, flags=re.IGNORECASE)
    return re.sub(r"^((?:[\w+]+://)?[^:]*):(?!//).*@", r"\1:***@", hidden, flags=re.DOTALL)
