"""What a caller can choose about a sub-cluster."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from localhadoop.authority import Authority
from localhadoop.distribution import DEFAULT_VERSION
from localhadoop.java import SMALL_JVM_FLAGS
from localhadoop.kdc import Kdc
from localhadoop.xmlfiles import Properties

ANY_PROTECTION = "authentication,integrity,privacy"


@dataclass(frozen=True)
class SubClusterSpec:
    """The three sets of properties go by their full Hadoop names and win over the built-in ones."""

    name: str
    _: KW_ONLY
    version: str = DEFAULT_VERSION
    ha: bool = False
    node_memory_mb: int = 8192
    node_vcores: int = 8
    yarn_site: Properties = field(default_factory=dict)
    core_site: Properties = field(default_factory=dict)
    capacity_scheduler: Properties = field(default_factory=dict)
    rm_jvm_flags: Sequence[str] = SMALL_JVM_FLAGS
    # hadoop.rpc.protection, in a federation that has a KDC.
    protection: str = ANY_PROTECTION
    # Who certifies the daemons' web ports, which then speak only HTTPS.
    https: Authority | None = None
    # The KDC of its own realm, in place of the federation's.
    kdc: Kdc | None = None
