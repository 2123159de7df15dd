"""Reading what `yarn-router demo` prints."""

import re

from tests.rig import FREE_PORTS

FREE_PORT_FLAGS = [f"--{listener.replace('_', '-')}={address}" for listener, address in FREE_PORTS.items()]


def read_welcome(demo):
    """Without whatever its set-up printed before it."""
    printed = ""
    for line in demo.stdout:
        printed += line
        if line.startswith("Ctrl-C"):
            return printed[printed.index("yarn-router is running") :]
    raise AssertionError(f"the demo did not start:\n{printed[-5000:]}")


def printed_commands(welcome):
    return re.findall(r"^  ([a-z/'].*)$", re.sub(r"  gRPC .*", "", welcome), re.MULTILINE)
