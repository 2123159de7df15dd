"""What surrounds the routers in the simulation: virtual time, a store, RMs, and a network that fails."""

import asyncio

import msgspec

from router.core.calls import NoReply, Unreachable
from statestore.backend import MEMBER_KIND, ONLY, PULSE_KIND, StoreUnavailable
from tests.faults.checker import Stay
from tests.faults.plan import ReservingCluster
from yarnproto import errors, ids, pb, states
from yarnproto.errors import HadoopError

EPOCH = 1_800_000_000
# No message or write is under way for longer. The core relies on such a bound before it closes a claim.
LONGEST_DELAY = 2.0
# The name of a job that each RM treats in a manner of its own.
PICKY = "picky"
MANNERS = ("takes", "takes", "refuses", "refuses", "refuses", "fails", "keeps")


class VirtualTimeLoop(asyncio.BaseEventLoop):
    """Where a real loop would wait, it moves its clock on."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "everything waits for ever"
        self._now += timeout
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class Weather:
    """One history's luck. Each kind of fault has a rate of its own, which is often none."""

    def __init__(self, random):
        self.random = random
        self.is_over = False
        kinds = ("slow", "drop", "repeat", "refuse", "store", "crash")
        self._rates = {kind: random.choice((0, 0, 0.03, 0.12)) for kind in kinds}

    def strikes(self, kind):
        return not self.is_over and self.random.random() < self._rates[kind]

    def delay(self):
        return self.random.uniform(0, LONGEST_DELAY) if self.strikes("slow") else self.random.uniform(0.001, 0.02)


class Life:
    """One router process. After its crash nothing more leaves it, but what had left it still arrives."""

    def __init__(self, weather, on_crash):
        self.weather = weather
        self.is_over = False
        self._on_crash = on_crash

    def survives_step(self):
        if not self.is_over and self.weather.strikes("crash"):
            self.is_over = True
            self._on_crash()
        return not self.is_over


class Database:
    def __init__(self, history, clock):
        self.documents, self.homes = {}, {}
        self._history = history
        self._clock = clock
        # A connection that is older than this count is broken.
        self.restarts = 0

    def backup(self):
        return dict(self.documents), dict(self.homes)

    def restore(self, backup):
        documents, homes = backup
        for home_id in self.homes:
            if self.homes[home_id] != homes.get(home_id):
                self._history.records_rewound[home_id].append(self._clock())
        self.documents, self.homes = dict(documents), dict(homes)

    def read(self, kinds):
        return int((EPOCH + self._clock()) * 1000), [each for each in self.documents.values() if each.kind in kinds]

    def page_of(self, kind, cursor):
        return self.read([kind])[1], None

    def get(self, kind, key):
        return self.documents.get((kind, key))

    def put(self, document, expected_version):
        old = self.get(document.kind, document.key)
        if is_expected := (old.version if old else 0) == expected_version:
            self.documents[document.kind, document.key] = document
        return is_expected

    def get_homes(self, home_ids):
        return [self.homes[each].body if each in self.homes else None for each in home_ids]

    def swap_homes(self, swaps):
        for home_id, expected, new, premise in swaps:
            old = self.homes.get(home_id)
            if (old and old.nonce) != expected or (premise and not self._holds(premise, new.sub_cluster)):
                continue
            if new is not None:
                self.homes[home_id] = new
            elif self.homes.pop(home_id, None):
                self._history.records_deleted[home_id].append(self._clock())
        return self.get_homes([swap.id for swap in swaps])

    def _holds(self, premise, member_id):
        pulse = self.get(PULSE_KIND, ONLY)
        if (
            pulse is None
            or pulse.version < premise.pulse_version
            or msgspec.json.decode(pulse.body)["era"] != premise.era
        ):
            return False
        return premise.incarnation is None or self.intent_of(member_id) == "active"

    def intent_of(self, member_id):
        return msgspec.json.decode(self.get(MEMBER_KIND, member_id).body)["intent"]

    def list_homes(self, sub_cluster, closed, limit, before_ms):
        rows = (row for row in self.homes.values() if (row.sub_cluster, row.closed) == (sub_cluster, closed))
        rows = sorted(rows, key=lambda row: -row.written_ms)
        return [row.body for row in rows if before_ms is None or row.written_ms < before_ms][:limit]


class Backend:
    """One router's connection to the database."""

    def __init__(self, database, life):
        self._database = database
        self._life = life
        self._connected_at = database.restarts

    async def open(self, upgrade):
        self._connected_at = self._database.restarts

    def __getattr__(self, name):
        async def operation(*arguments):
            life, weather, loop = self._life, self._life.weather, asyncio.get_running_loop()
            result = loop.create_future()

            connected_at = self._connected_at

            def carry_out():
                if connected_at != self._database.restarts:
                    return result.done() or result.set_exception(StoreUnavailable("the server has gone"))
                value = getattr(self._database, name)(*arguments)
                if life.survives_step() and not result.done():
                    result.set_result(value)

            if life.survives_step():
                # A failure comes before the commit, or after it, or there is none.
                fails = weather.strikes("store")
                delay = weather.delay()
                if not fails or weather.random.random() < 0.7:
                    loop.call_later(delay, carry_out)
                if fails:
                    result.cancel()
                    await asyncio.sleep(delay * weather.random.choice((0.1, 1.5)))
                    raise StoreUnavailable("the connection was lost")
            return await result

        operation.__name__ = name
        return operation


class ResourceManager(ReservingCluster):
    """It acknowledges an application before it has saved it, and a failover loses what is unsaved."""

    def __init__(self, name, history, weather, manner):
        self._loop = asyncio.get_running_loop()
        super().__init__(name, clock=lambda: EPOCH + self._loop.time())
        self.is_up = True
        self._history = history
        self._weather = weather
        self._stays, self._reservation_stays = {}, {}
        self._manner = manner

    def _submit(self, caller, request):
        """It takes a picky job, refuses it, fails it afterwards, or refuses it and keeps it as FAILED."""
        context = request.application_submission_context
        application_id = ids.application_text(context.application_id)
        if context.application_name != PICKY or self._manner == "takes" or application_id in self.applications:
            return super()._submit(caller, request)
        if self._manner != "refuses":
            context.queue = "unknown"
            super()._submit(caller, request)
        if self._manner != "fails":
            self._history.refusals[application_id].append(self.name)
            raise HadoopError(errors.YARN, f"{self.name} does not take such jobs.")
        return b""

    def answer(self, method, caller, request):
        answer = super().answer(method, caller, request)
        self._note_reservations()
        for application_id, application in self.applications.items():
            stay = self._stays.get(application_id)
            if stay is None:
                stay = self._stays[application_id] = Stay(self.name, application.user, self._loop.time())
                self._history.stays[application_id].append(stay)
                self._loop.call_later(self._weather.random.choice((0, 0.05, 0.5)), self._save, stay)
            if application.state in states.FINAL:
                stay.ran, stay.finished = True, min(stay.finished, application.finish_ms / 1000 - EPOCH)
        return answer

    def _note_reservations(self):
        now, stays = self._loop.time(), self._reservation_stays
        for reservation_id, reservation in self.reservations.items():
            if reservation_id not in stays:
                stays[reservation_id] = Stay(self.name, reservation.user, now, ran=True)
                self._history.stays[reservation_id].append(stays[reservation_id])
                self._loop.call_at(
                    reservation.reservation_definition.deadline / 1000 - EPOCH, self._expire, reservation
                )
        for reservation_id in stays.keys() - self.reservations.keys():
            stays.pop(reservation_id).end = now

    def _expire(self, reservation):
        self.reservations = {key: each for key, each in self.reservations.items() if each is not reservation}
        self._note_reservations()

    def _save(self, stay):
        stay.ran |= stay.end > self._loop.time()

    def report(self, application):
        report = super().report(application)
        stay = self._stays.get(ids.application_text(report.applicationId))
        if not (stay and stay.ran) and application.state not in states.FINAL:
            report.yarn_application_state = pb.NEW_SAVING
        return report

    def _forget(self, is_forgotten):
        for application_id, stay in list(self._stays.items()):
            if is_forgotten(stay):
                self._stays.pop(application_id).end = self._loop.time()
                self.scheduler.forget(application_id)

    def evict(self):
        self._forget(lambda stay: stay.finished < self._loop.time())

    async def fail_over(self, seconds):
        self.is_up = False
        self._forget(lambda stay: not stay.ran)
        await asyncio.sleep(seconds)
        self.is_up = True


class Wire:
    """One router's endpoint of one RM."""

    def __init__(self, rm, life):
        self.address = rm.name
        self.heard_at = float("-inf")
        self._rm = rm
        self._life = life

    def disconnect(self):
        pass

    def send(self, method, caller, request, deadline, done):
        life, weather, loop = self._life, self._life.weather, asyncio.get_running_loop()
        if not life.survives_step():
            return
        if not self._rm.is_up or weather.strikes("refuse"):
            loop.call_later(0.001, done, Unreachable(f"{self.address}: connection refused"))
            return

        def finish(outcome):
            if not timer.cancelled():
                timer.cancel()
                if life.survives_step():
                    done(outcome)

        def arrive():
            answer = self._rm.answer(method, caller, request) if self._rm.is_up else None
            if answer is None or weather.strikes("drop"):
                answer = NoReply(f"{self.address}: the connection was lost")
            loop.call_later(weather.delay(), finish, answer)

        timer = loop.call_at(deadline, finish, NoReply(f"{self.address}: no reply in time"))
        if not weather.strikes("drop"):
            loop.call_later(weather.delay(), arrive)
        if weather.strikes("repeat"):
            loop.call_later(weather.random.uniform(0, LONGEST_DELAY), arrive)
