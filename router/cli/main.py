"""The entry point."""

import os
import sys
from collections.abc import Mapping

from cyclopts import App, CycloptsError, Parameter

from router.cli import (
    app_commands,
    client_config_command,
    doctor_command,
    drill_commands,
    import_command,
    output,
    policy_commands,
    serve_commands,
    store_commands,
    subcluster_commands,
)
from router.runtime import redaction
from router.user_files import UserError
lazy from statestore.urls import without_password

app = App(
    "yarn-router",
    help="One address in front of many Hadoop YARN clusters.",
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
)
app.command(serve_commands.serve)
app.command(serve_commands.demo)
app.command(client_config_command.client_config)
app.command(app_commands.app)
app.command(subcluster_commands.app)
app.command(policy_commands.app)
app.command(drill_commands.app)
app.command(doctor_command.doctor)
app.command(store_commands.app)
app.command(import_command.import_hadoop)


def _without_secrets(message: str) -> str:
    """A store's URL or a token may have been given where something else was expected."""
    for argument in sys.argv[1:]:
        message = message.replace(argument, without_password(argument)) if "://" in argument else message
    return redaction.masked(message)


def _print_for_library(_: int, message: str, details: Mapping[str, str]) -> None:
    output.warn(message)
    if "exception" in details:
        print(details["exception"], file=sys.stderr)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core would log beside our own messages
    redaction.take_over_stderr(_print_for_library)  # until a command sets up a log
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(exit_on_error=False, print_error=False)
    except (UserError, CycloptsError) as error:
        output.warn(" ".join(_without_secrets(str(error)).split()))
        sys.exit(1 if isinstance(error, UserError) else 2)
    except BrokenPipeError:
        # As in `yarn-router app list | head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
