"""Java exceptions as they cross the wire. A client rebuilds one from its class name and message."""

from yarnproto import pb

Detail = pb.RpcResponseHeaderProto

YARN = "org.apache.hadoop.yarn.exceptions.YarnException"
APPLICATION_NOT_FOUND = "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException"
ATTEMPT_NOT_FOUND = "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException"
CONTAINER_NOT_FOUND = "org.apache.hadoop.yarn.exceptions.ContainerNotFoundException"
INVALID_RESOURCE_REQUEST = "org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException"
INVALID_LABEL_REQUEST = "org.apache.hadoop.yarn.exceptions.InvalidLabelResourceRequestException"
FEATURE_NOT_ENABLED = "org.apache.hadoop.yarn.exceptions.YARNFeatureNotEnabledException"
ACCESS_CONTROL = "org.apache.hadoop.security.AccessControlException"
AUTHORIZATION = "org.apache.hadoop.security.authorize.AuthorizationException"
INVALID_TOKEN = "org.apache.hadoop.security.token.SecretManager$InvalidToken"
STANDBY = "org.apache.hadoop.ipc.StandbyException"
RETRIABLE = "org.apache.hadoop.ipc.RetriableException"
NO_SUCH_METHOD = "org.apache.hadoop.ipc.RpcNoSuchMethodException"
NO_SUCH_PROTOCOL = "org.apache.hadoop.ipc.RpcNoSuchProtocolException"
RPC_SERVER = "org.apache.hadoop.ipc.RpcServerException"
VERSION_MISMATCH = "org.apache.hadoop.ipc.RPC$VersionMismatch"
INVALID_PROTOBUF = "org.apache.hadoop.thirdparty.protobuf.InvalidProtocolBufferException"
ILLEGAL_ARGUMENT = "java.lang.IllegalArgumentException"
SASL = "javax.security.sasl.SaslException"
IO = "java.io.IOException"


class HadoopError(Exception):
    """The failure of one call."""

    def __init__(
        self,
        class_name: str,
        message: str,
        detail: pb.RpcResponseHeaderProto.RpcErrorCodeProto.ValueType = Detail.ERROR_APPLICATION,
    ) -> None:
        super().__init__(class_name, message)
        self.class_name = class_name
        self.message = message
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.class_name.rpartition('.')[2]}: {self.headline}"

    @property
    def headline(self) -> str:
        """An RM's message goes on with a whole Java stack trace."""
        return self.message.partition("\n\tat ")[0].removeprefix(f"{self.class_name}: ").strip()

    @property
    def is_not_found(self) -> bool:
        return self.class_name == APPLICATION_NOT_FOUND

    @property
    def is_try_later(self) -> bool:
        return self.class_name in (STANDBY, RETRIABLE)

    @property
    def is_denial(self) -> bool:
        # An RM wraps most denials in a plain YarnException that names the real cause.
        return self.class_name in (ACCESS_CONTROL, AUTHORIZATION) or (
            self.class_name == YARN and "AccessControlException" in self.message
        )


_TOO_LARGE = "is over the limit of"
_ASK_FOR_LESS = (
    "Ask for less. Applications can be filtered by state, user, queue, type, tag and start time, or given a limit."
)


def is_too_large(error: HadoopError) -> bool:
    """It may come from another router, so only the words tell."""
    return error.class_name == YARN and _TOO_LARGE in error.message and _ASK_FOR_LESS in error.message


def reply_too_large(
    limit: int, what: str = "The ResourceManager's reply", scope: str = "for one message"
) -> HadoopError:
    """Asking again would not help, so it is of a class that no client retries."""
    return HadoopError(YARN, f"{what} {_TOO_LARGE} {limit:,} bytes {scope}. {_ASK_FOR_LESS}")
