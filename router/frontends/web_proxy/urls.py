"""What a caller asks for, and what a master says of its address. Neither is trusted."""

import re
from string import punctuation
from urllib.parse import quote, unquote, unquote_plus

from yarl import URL

from yarnproto import ids

# A master's filter puts "redirect" into the address that it sends strangers to.
_PROXY_PATH = re.compile("/proxy(?:/redirect)?/([^/]*)(.*)", re.DOTALL)
# Servers differ in what ends a segment, and Java's ignore what follows a semicolon.
_PARENT_SEGMENT = re.compile(r"[/\\]\.\.([/\\;]|$)")
_SAFE = punctuation.replace("#", "")


def _ascii(raw: str) -> str:
    return quote(raw, safe=_SAFE, errors="surrogateescape")


def split_request(url: URL) -> tuple[str, URL]:
    """The application's id, and the path and query that are meant for its master. Raises ValueError."""
    match = _PROXY_PATH.fullmatch(url.raw_path)
    if match is None:
        raise ValueError("the path must be /proxy/APPLICATION_ID/PATH")
    if _PARENT_SEGMENT.search(unquote(match[2])):
        raise ValueError("the path may not have a segment '..'")
    # Hadoop's clients may give a delegation token in the query.
    kept = (each for each in url.raw_query_string.split("&") if unquote_plus(each.partition("=")[0]) != "delegation")
    rest = URL.build(path=_ascii(match[2]) or "/", query_string=_ascii("&".join(kept)), encoded=True)
    return ids.canonical(match[1]), rest


def web_address(text: str | bytes, default_scheme: str = "http") -> URL | None:
    """None unless it is an HTTP address. A name and password in it are dropped."""
    if not isinstance(text, str) or text in ("", "N/A") or not text.isprintable():
        return None
    try:
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        return url.with_user(None) if url.scheme in ("http", "https") and url.host and url.port else None
    except ValueError:
        return None


def below(base: URL, rest: URL) -> URL:
    """The paths and the queries are joined, as an RM's proxy joins them."""
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=base.raw_path if rest.raw_path == "/" else base.raw_path.rstrip("/") + rest.raw_path,
        query_string="&".join(filter(None, (base.raw_query_string, rest.raw_query_string))),
        fragment=base.raw_fragment,
        encoded=True,
    )


def without_base(base: URL, whole: URL) -> URL:
    """What `below` needs to give the path of `whole`, if that is below the base's."""
    path = whole.raw_path
    if f"{path}/".startswith((prefix := base.raw_path.rstrip("/")) + "/"):
        path = path.removeprefix(prefix) or "/"
    return URL.build(path=path, query_string=whole.raw_query_string, encoded=True)


def same_server(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)
