"""The real routing core in a seeded world. `python -m tests.faults.simulation FIRST COUNT` runs many seeds.

Probes, reads of the store and sweeps are the real ones too. They come at seeded moments and not on their timers,
which leaves routers' views staler than they would be. Only where the store goes back in time do routers watch it.
"""

import asyncio
import random as global_random
import sys
from contextlib import suppress
from itertools import compress, count
from random import Random

import msgspec

from localrouter.driver import Driver
from router.admin.methods import admin_methods
from router.client import launch
from router.core.access import Access
from router.core.calls import Call, Caller, NoReply, Unavailable, Unreachable, perform
from router.core.dispatch import Dispatcher
from router.core.federation import CoreOptions, Federation
from router.core.members.facts import Facts
from router.core.methods import METHODS
from router.membership.probe import Prober
from router.runtime import logs
from router.sweep import Sweeper
from statestore.backend import Document, StoreUnavailable
from statestore.records import Pulse, SubClusterInfo
from statestore.store import MEMBERS, ONLY, PULSE, StateStore
from tests.faults.checker import History
from tests.faults.clients import Client
from tests.faults.world import (
    EPOCH,
    LONGEST_DELAY,
    MANNERS,
    PICKY,
    Backend,
    Database,
    Life,
    ResourceManager,
    VirtualTimeLoop,
    Weather,
    Wire,
)
from yarnproto import ids, pb
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2

RETENTION_SECONDS = 2 * 3600
_OPERATOR = Caller("operator", is_trusted=True)
_NEW = pb.GetNewApplicationResponseProto(maximumCapability={"memory": 8192, "virtual_cores": 8}).SerializeToString()
_FACTS = Facts(_NEW, learned_with_nodes=True)
_FIRST_PULSE = Pulse("origin", "first", (EPOCH - 60) * 1000, EPOCH * 1000)
_LONG, _SHORT = launch(["sleep", "999999"]), launch(["sleep", "0.5"])
_PICKY = launch(["sleep", "999999"], name=PICKY)
_REFUSED = launch(["sleep", "1"], tags=map(str, range(11)))
# One outlasts every history, one ends before its record's time is up, and one is refused.
_LASTING, _BRIEF, _PAST = (
    pb.ReservationDefinitionProto(arrival=EPOCH * 1000, deadline=(EPOCH + seconds) * 1000)
    for seconds in (10**6, 3600, 0)
)


def _foreign_id(number):
    return f"application_1234_000{number}"


def _naming(reservation_id, job):
    named = pb.ApplicationSubmissionContextProto(reservation_id=ids.parse_reservation(reservation_id))
    named.MergeFrom(job)
    return named


class RouterHost:
    """A router that starts again after each crash. To clients it is an endpoint."""

    def __init__(self, world):
        self._world = world
        self._waiting = {}
        self._start()

    def _start(self):
        world = self._world
        self.life = life = Life(world.weather, self._crash)
        options = CoreOptions(
            hold_seconds=1.5,
            retention_seconds=RETENTION_SECONDS,
            access=Access(administrators=frozenset({_OPERATOR.user})),
            wall_clock=lambda: EPOCH + world.clock(),
            random=Random(world.random.random()),
        )

        def connect(address):
            return Wire(world.rms[address], life)

        self.store = StateStore(Backend(world.database, life))
        self.store._clock_offset = EPOCH
        federation = Federation(self.store, connect, lambda member: connect(member.id), options)
        federation.apply(list(world.database.documents.values()))
        federation.eras.recall(world.database.get(PULSE.name, ONLY))
        federation.eras.watched_since_ms = self.store.now_ms()
        self.dispatcher = Dispatcher(federation)
        if world.goes_back:
            world.spawn(self._watch_store(life))
        for member in federation.members:
            member.note_facts(_FACTS)
            member.note_load(1, pb.QueueStatisticsProto(availableMemoryMB=10**6), 0)
            world.spawn(self._probe_on_demand(Prober(federation, member), member, life))

    async def _watch_store(self, life):
        while not life.is_over and not self._world.weather.is_over:
            await self.refresh()
            await asyncio.sleep(0.5)

    async def _probe_on_demand(self, prober, member, life):
        while not life.is_over:
            await member.probe_wanted.wait()
            member.probe_wanted.clear()
            while not life.is_over and not member.is_removed:
                # This network loses messages without breaking a connection, so a probe is started afresh.
                with suppress(TimeoutError):
                    await asyncio.wait_for(prober.probe(), 6)
                    break

    def _crash(self):
        waiting, self._waiting = self._waiting, {}
        loop = asyncio.get_running_loop()
        for call, done in waiting.items():
            loop.call_soon(call.abandon)
            loop.call_soon(done, NoReply("the router has crashed"))
        loop.call_soon(self.store.breaker.__setattr__, "trip", lambda reason: None)  # It need not reconnect.
        loop.call_soon(self.dispatcher.federation.__setattr__, "is_closing", True)
        loop.call_later(self._world.random.uniform(0, 1), self._start)

    def send(self, method, caller, request, deadline, done):
        if self.life.is_over:
            asyncio.get_running_loop().call_soon(done, Unreachable("the router is down"))
            return
        call = Call(METHODS[method], caller, request, lambda call, answer: self._waiting.pop(call, bool)(answer))
        self._waiting[call] = done
        self.dispatcher.handle(call)

    async def refresh(self):
        with suppress(StoreUnavailable):
            await self.dispatcher.federation.refresh()

    async def sweep(self):
        with suppress(StoreUnavailable):
            await Sweeper(self.dispatcher.core).sweep()


class World:
    def __init__(self, seed):
        self.random, self.history = Random(seed), History(has_endings=True)
        global_random.seed(seed)  # for the jitter of reconnects
        self.clock = asyncio.get_running_loop().time
        self.weather = Weather(self.random)
        self.database = Database(self.history, self.clock)
        self.rms = {
            name: ResourceManager(name, self.history, self.weather, self.random.choice(MANNERS))
            for name in "abc"[: self.random.choice((2, 2, 3))]
        }
        for name in self.rms:
            self.database.put(Document(MEMBERS.name, name, 1, msgspec.json.encode(SubClusterInfo(name, (name,)))), 0)
        self.database.put(Document(PULSE.name, ONLY, 1, msgspec.json.encode(_FIRST_PULSE)), 0)
        self.goes_back = self.random.random() < 0.3
        self.reserves = seed % 4 == 3
        self.tasks = []
        self.hosts = [RouterHost(self) for _ in range(self.random.choice((2, 2, 3)))]

    def spawn(self, work):
        self.tasks.append(asyncio.ensure_future(work))
        return self.tasks[-1]

    def client(self, user, hosts=None):
        return Client(self.history, hosts or self.hosts, user, self.clock, self.random, tries=4)

    def patient_client(self, user):
        """It never heard the answer, and tries for longer than a new era makes it wait."""
        return Client(self.history, self.hosts, user, self.clock, self.random, tries=8)

    async def pause(self, longest):
        await asyncio.sleep(self.random.uniform(0, longest))

    def start_directly(self, number):
        """As if it had been there before the routers."""
        request = pb.SubmitApplicationRequestProto(application_submission_context=_LONG)
        request.application_submission_context.application_id.CopyFrom(ids.parse_application(_foreign_id(number)))
        self.random.choice(list(self.rms.values())).answer(
            "submitApplication", Caller(f"user-{number}"), request.SerializeToString()
        )

    def is_new(self, home_id, user):
        """Notes whose an id is. None stands for one that no router gave out."""
        if home_id in self.history.owners:
            self.history.ids_repeated.append(home_id)
        elif home_id is not None:
            self.history.owners[home_id] = user
            return True
        return False

    async def reservation(self):
        random, user = self.random, "user-0"
        await self.pause(0.5)
        is_foreign = random.random() < 0.2
        reservation_id = "reservation_1234_0001" if is_foreign else await self.client(user).new_reservation_id()
        if not self.is_new(reservation_id, user):
            return
        definition = random.choice((_LASTING, _LASTING, _LASTING, _BRIEF, _PAST))

        async def sender(wanted):
            await self.pause(0.05)
            await self.client(user).reserve(reservation_id, wanted)

        async def afterwards():
            if self.goes_back:
                await self.pause(4)
                await self.patient_client(user).reserve(reservation_id, definition)
            for step in random.choice(("", "", "delete", "delete submit")).split():
                await self.pause(1)
                await (sender(definition) if step == "submit" else self.client(user).delete_reservation(reservation_id))

        sent = (definition, random.choice((definition, _LASTING)), definition)[: random.choice((1, 2, 2, 3))]
        await asyncio.gather(*map(sender, sent))
        await asyncio.gather(self.application(0, False, reservation_id), afterwards())

    async def application(self, number, has_started, reservation_id=None):
        random, user = self.random, f"user-{number}"
        await self.pause(4 if self.goes_back and (number or reservation_id) else 0.5)
        is_foreign = has_started or random.random() < 0.2
        application_id = _foreign_id(number) if is_foreign else await self.client(user).new_id()
        if not self.is_new(application_id, user):
            return
        if reservation_id:
            self.history.reservations[application_id] = reservation_id
        context = (
            _LONG if has_started else random.choice((_LONG, _LONG, _SHORT, _SHORT, _REFUSED, _PICKY, _PICKY, _PICKY))
        )

        async def submit(client, job):
            await client.submit(application_id, _naming(reservation_id, job) if reservation_id else job)

        async def sender(job):
            await self.pause(0.05)
            await submit(self.client(user), job)

        if random.random() < 0.1:
            self.spawn(self.squat(application_id))
        # An id that went straight to an RM may run again once that has forgotten it, if no router ever recorded it.
        if random.random() < 0.4 and not has_started:
            self.spawn(self.kill_early(application_id, user))
        # A client that has timed out sends again while its first call is still under way.
        # Only a job with one sender can move.
        senders = random.choice((1, 1, 1, 2) if context is _PICKY else (1, 2, 2, 3))
        await asyncio.gather(*map(sender, (context, random.choice((context, _LONG)), context)[:senders]))
        if self.goes_back:
            await self.pause(4)
            await submit(self.patient_client(user), context)
        await self.pause(1)
        await random.choice((self.client(user).poll, self.client(user).kill))(application_id)

    async def kill_early(self, application_id, user):
        await self.pause(0.1)
        await self.client(user).kill(application_id)

    async def squat(self, application_id):
        """Another user sends a job that no RM takes under this id."""
        with suppress(HadoopError, Unavailable):
            await Driver(self.random.choice(self.hosts), "squatter", 20).submit(_REFUSED, application_id)

    async def go_back_in_time(self):
        if self.reserves and self.random.random() < 0.5:  # The backup has a claim that may yet move.
            while not self.database.homes and self.clock() < 2:
                await asyncio.sleep(0.01)
        else:
            await self.pause(0.6)
        backup = self.database.backup()
        await self.pause(3)
        if self.random.random() < 0.5:  # a failover
            self.database.restarts += 1
        else:  # A backup is loaded under the routers, whose connections stay. It is older than a beat of the pulse.
            beats = backup[0][PULSE.name, ONLY].version
            while not all(host.dispatcher.federation.eras.version > beats for host in self.hosts):
                await asyncio.sleep(0.1)
        if not self.weather.is_over:
            self.database.restore(backup)
            await self.pause(0.5)

    async def event(self):
        await self.pause(2)
        rm, host = self.random.choice(list(self.rms.values())), self.random.choice(self.hosts)
        kind = self.random.choice(("failover", "failover", "evict", "sweep", "sweep", "refresh", "cordoned", "removed"))
        if kind == "failover":
            await rm.fail_over(self.random.uniform(0, 2))
        elif kind == "evict":
            rm.evict()
        elif kind in ("sweep", "refresh"):
            await getattr(host, kind)()
        elif rm.name != "a":
            # Routers here keep no copy on disk, so a removal would not outlast both a crash and a restore.
            kind = "cordoned" if self.goes_back else kind
            change = admin_pb2.IntentChange(id=rm.name, intent=kind, force=True).SerializeToString()
            _, answer = await perform(
                host.dispatcher,
                admin_methods(None, None, Sweeper(host.dispatcher.core), None)["setIntent"],
                _OPERATOR,
                change,
            )
            if kind == "removed" and isinstance(answer, bytes):
                self.history.members_removed[rm.name] = self.clock()

    async def find_and_end(self, home_id, user):
        is_reservation = ids.is_reservation(home_id)
        for host in self.hosts:
            client = self.client(user, [host])
            await (client.find_reservation(home_id) if is_reservation else client.poll(home_id, must_succeed=True))
        client = self.client(user)
        await (client.delete_reservation if is_reservation else client.kill)(home_id, must_succeed=True)

    async def run(self):
        unreserved = 0 if self.reserves else self.random.choice((1, 1, 2))
        have_started = [self.random.random() < 0.08 for _ in range(unreserved)]
        for number in compress(count(), have_started):
            self.start_directly(number)
        work = [
            *([self.reservation()] if self.reserves else []),
            *(self.application(*each) for each in enumerate(have_started)),
            *(self.event() for _ in range(self.random.randrange(5))),
            *([self.go_back_in_time()] if self.goes_back else []),
        ]
        await asyncio.wait(list(map(self.spawn, work)), timeout=30)
        self.weather.is_over = True
        await asyncio.sleep(4 * LONGEST_DELAY)
        for name in self.rms:  # A removal may have been stored though its answer was lost.
            if self.database.intent_of(name) == "removed":
                self.history.members_removed.setdefault(name, self.clock())
        if self.random.random() < 0.3:
            for _ in range(2):
                await self.random.choice(self.hosts).sweep()
                await asyncio.sleep(RETENTION_SECONDS + 1)
        for home_id, user in self.history.owners.items():
            await self.find_and_end(home_id, user)
        for task in self.tasks:
            if task.done():
                task.result()
        return self.history


def simulate(seed):
    async def run():
        return await World(seed).run()

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(run())


if __name__ == "__main__":
    logs.configure("error", "text")
    first, total = map(int, sys.argv[1:])
    failures = 0
    for seed in range(first, first + total):
        for violation in simulate(seed).violations():
            failures += 1
            print(f"seed {seed}: {violation}", flush=True)
        if (seed + 1 - first) % 5000 == 0:
            print(f"{seed + 1 - first:,} histories", flush=True)
    print(f"{total:,} histories from seed {first}: {failures} violations")
    sys.exit(failures > 0)
