"""What the .proto files say of a method, for routers and clients alike."""

from yarnproto.pb import admin_pb2, client_service_pb2

CLIENT_SERVICE = client_service_pb2.DESCRIPTOR.services_by_name["ApplicationClientProtocolService"]
ADMIN_SERVICE = admin_pb2.DESCRIPTOR.services_by_name["Admin"]
# The full names of the methods that may be sent again when their reply is lost.
REPEATABLE = frozenset(
    each.full_name for each in (*CLIENT_SERVICE.methods, *ADMIN_SERVICE.methods) if each.GetOptions().idempotency_level
)
