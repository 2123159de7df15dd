"""Nothing about a method is read from its name."""

from dataclasses import replace

import pytest

from router.core.calls import method_table
from router.core.methods import METHODS
from router.frontends.rest.methods import REST_METHODS
from yarnproto import pb
from yarnproto.services import CLIENT_SERVICE


def test_a_row_for_another_request_type_is_refused():
    rows = METHODS | {"getQueueInfo": replace(METHODS["getQueueInfo"], request_type=pb.KillApplicationRequestProto)}
    with pytest.raises(TypeError, match="getQueueInfo"):
        method_table(CLIENT_SERVICE, rows)


def test_only_changes_are_unsafe_to_resend():
    unsafe = {name: row.changes_state for name, row in METHODS.items() if not row.safe_to_resend}
    names = ("failApplicationAttempt", "signalToContainer", "updateReservation", "deleteReservation")
    assert unsafe == dict.fromkeys(names, True)


def test_no_change_waits_for_a_room_since_that_may_send_it_again():
    large = [row for row in (*METHODS.values(), *REST_METHODS) if row.growth]
    assert large
    assert [row.name for row in large if row.changes_state or not row.safe_to_resend] == []
