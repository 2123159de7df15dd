"""Which members a REST call is for."""

from urllib.parse import parse_qsl

from router.core.calls import Call
from router.core.federation import Federation
from router.core.members.member import Member
from router.frontends.rest import shapes
from router.frontends.rest.bodies import body_of
from router.frontends.rest.formats import listed
from yarnproto.pb.web_pb2 import WebRequest

# In lower case. The second is the name that Hadoop's Router reads.
PARAMETERS = ("subcluster", "subclusterid")
_MOST_FORM_BYTES = 65536


def chosen(federation: Federation, call: Call[WebRequest], *, must_choose: bool = False) -> list[Member] | None:
    """The one member that the caller has named, or None for all. Raises ValueError."""
    given = [*call.message.sub_clusters, *_names_in_body(call.message)]
    names = set(filter(None, given))
    if len(names) > 1:
        raise ValueError("The request names more than one sub-cluster.")
    if not names:
        # An empty name is a script's unset variable, and its change was meant for one member.
        if len(federation.members) > 1 and (must_choose or (given and call.method.changes_state)):
            raise ValueError(
                "Nothing was changed. Name one sub-cluster with subCluster=ID, "
                f"or every one with subCluster={federation.word_for_all}."
            )
        return None
    (name,) = names
    if federation.means_all(name):
        return None
    if members := [member for member in federation.members if member.id == name]:
        return members
    raise ValueError(f"There is no sub-cluster {name!r}.")


def _names_in_body(request: WebRequest) -> list[str]:
    if not request.body.lstrip().startswith((b"{", b"[", b"<")) and not request.body_is_xml:
        if len(request.body) > _MOST_FORM_BYTES:
            raise ValueError(f"A form may have {_MOST_FORM_BYTES:,} bytes.")
        form = parse_qsl(request.body.decode(errors="replace"), keep_blank_values=True)
        return [value for name, value in form if name.lower() in PARAMETERS]
    tree = body_of(request)
    # XML always has a root element around the fields, and JSON only sometimes.
    holders = [tree, *(each for each in tree.values() if isinstance(each, dict))]
    return [
        shapes.text({name: value}, name)
        for holder in holders
        for name, values in holder.items()
        if name.lower() in PARAMETERS
        for value in listed(values) or [""]
    ]
