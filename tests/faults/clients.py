"""A client that retries as Hadoop's does, and writes all that it hears into the history."""

import asyncio

from localrouter.driver import Driver
from router.core.calls import Unavailable
from tests.faults.checker import Exchange
from tests.faults.plan import lacks_the_reservation
from yarnproto import errors, ids, states
from yarnproto.errors import HadoopError


class Client:
    def __init__(self, history, routers, user, clock, random, tries):
        self._history = history
        self._drivers = [Driver(endpoint, user, timeout_seconds=20) for endpoint in routers]
        self._user = user
        self._clock = clock
        self._random = random
        self._tries = tries
        self._current = random.randrange(len(routers))

    async def _with_failover(self, work, note=None):
        """The outcome of the last try, and its answer."""
        for attempt in range(self._tries):
            start, answer = self._clock(), None
            try:
                outcome, answer = "ok", await work(self._drivers[self._current])
            except Unavailable:
                outcome = "try later"
            except HadoopError as error:
                is_absent = error.is_not_found or lacks_the_reservation(error)
                outcome = "not found" if is_absent else "try later" if error.is_try_later else "refused"
            if note:
                note(start, outcome, answer)
            if outcome != "try later":
                break
            self._current = (self._current + 1) % len(self._drivers)
            await asyncio.sleep(self._random.uniform(0.2, 0.6) if attempt else 0)
        return outcome, answer

    async def _exchange(self, kind, home_id, work, must_succeed=False):
        def note(start, outcome, answer):
            report = answer if kind == "poll" else None
            is_accepted = report is not None and report.yarn_application_state not in states.ARRIVING
            exchange = Exchange(
                kind, self._user, start, self._clock(), outcome, is_accepted, report.user if report else ""
            )
            noted.append(exchange)

        noted = []
        result = await self._with_failover(work, note)
        noted[-1] = Exchange(**vars(noted[-1]) | {"must_succeed": must_succeed})
        self._history.exchanges[home_id] += noted
        return result

    async def new_id(self):
        return (await self._with_failover(lambda driver: driver.new_id()))[1]

    async def poll(self, application_id, must_succeed=False):
        return await self._exchange("poll", application_id, lambda driver: driver.report(application_id), must_succeed)

    async def kill(self, application_id, must_succeed=False):
        proto_id = ids.parse_application(application_id)
        await self._exchange(
            "kill",
            application_id,
            lambda driver: driver.call("forceKillApplication", application_id=proto_id),
            must_succeed,
        )

    async def submit(self, application_id, context):
        """Polls until it is accepted, and submits again on "not found". Says whether it was."""
        must_submit = True
        for _ in range(self._tries):
            if must_submit:
                outcome, _ = await self._exchange("submit", application_id, lambda d: d.submit(context, application_id))
                if outcome != "ok":
                    return False
            outcome, report = await self.poll(application_id)
            if report is not None and report.yarn_application_state not in states.ARRIVING:
                return True
            must_submit = outcome == "not found"
            await asyncio.sleep(0.2)
        return False

    async def new_reservation_id(self):
        _, answer = await self._with_failover(lambda driver: driver.call("getNewReservation"))
        return answer and ids.reservation_text(answer.reservation_id)

    async def reserve(self, reservation_id, definition):
        fields = {"reservation_id": ids.parse_reservation(reservation_id), "reservation_definition": definition}
        await self._exchange("submit", reservation_id, lambda d: d.call("submitReservation", queue="default", **fields))

    async def find_reservation(self, reservation_id):
        """Only for when faults have ended: a list may leave out a silent sub-cluster."""

        async def find(driver):
            if not (await driver.call("listReservations", queue="default", reservation_id=reservation_id)).reservations:
                raise HadoopError(errors.YARN, f"{reservation_id} is unknown.")

        await self._exchange("list", reservation_id, find, must_succeed=True)

    async def delete_reservation(self, reservation_id, must_succeed=False):
        proto_id = ids.parse_reservation(reservation_id)
        await self._exchange(
            "delete", reservation_id, lambda d: d.call("deleteReservation", reservation_id=proto_id), must_succeed
        )
