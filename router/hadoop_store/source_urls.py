"""From a URL to a reader of that kind of store."""

from router.hadoop_store.source import Source, SourceError


def source_for(url: str) -> Source:
    """Makes no connection yet."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() in ("mysql", "mariadb"):
        from router.hadoop_store.mysql import MySqlSource

        return MySqlSource(rest)
    if scheme.lower() == "zookeeper":
        try:
            from router.hadoop_store.zookeeper import ZooKeeperSource
        except ImportError as error:
            raise SourceError(f"reading ZooKeeper needs the extra: pip install '.[zookeeper]' ({error})") from None
        return ZooKeeperSource(rest)
    raise SourceError("give mysql://USER:PASSWORD@HOST:PORT/DATABASE or zookeeper://HOST:PORT[,HOST:PORT][/PATH]")
