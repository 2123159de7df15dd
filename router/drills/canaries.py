"""Small applications that go through the router as users' do, and what became of them."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from router.core.calls import Call, Caller, Service, Unavailable, perform
from router.core.context import Core
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.search import Sighting
from router.core.members.fanout import ask_all, ask_one
from router.core.members.member import Member
from router.core.methods import METHODS
from statestore.records import Drill, DrillKind, DrillResults
from yarnproto import ids, pb, states
from yarnproto.errors import HadoopError

_POLL_SECONDS = 0.1
_CALL_SECONDS = 10.0
# Each pushes an ended application of a user out of its RM's memory.
_ABOUT_AS_MANY = 100
_SHORTEST_INTERVAL_SECONDS = 0.5
# An RM ends a canary that nobody has cleaned up this long after the fault.
SPARE_LIFE_SECONDS = 600


def canary(name: str, queue: str, life_seconds: float) -> pb.ApplicationSubmissionContextProto:
    context = pb.ApplicationSubmissionContextProto(
        application_name=name, queue=queue, applicationType="CANARY", maxAppAttempts=1, applicationTags=[name]
    )
    context.application_timeouts.add(application_timeout_type=pb.APP_TIMEOUT_LIFETIME, timeout=int(life_seconds))
    context.am_container_spec.SetInParent()
    return context


async def enrol(core: Core, member: Member, context: pb.ApplicationSubmissionContextProto, owner: Caller) -> str:
    """Gives it an id of the member's own, and a record there: past the policy and the member's intent."""
    federation = core.federation
    summary = summaries.of_submission(context, owner.short_name, federation.store.now_ms())
    while True:
        new = await federation.ask(member, "getNewApplication", None, _CALL_SECONDS)
        context.application_id.CopyFrom(pb.GetNewApplicationResponseProto.FromString(new).application_id)
        home = await core.homes.adopt(ids.application_text(context.application_id), Sighting(member, summary))
        if home.sub_cluster == member.id:  # Another RM may have given out the same id.
            return home.id


async def submit_to(
    federation: Federation, member: Member, context: pb.ApplicationSubmissionContextProto, owner: Caller
) -> None:
    """An RM takes an id only once, so this can be repeated."""
    request = pb.SubmitApplicationRequestProto(application_submission_context=context).SerializeToString()
    await ask_one(member, "submitApplication", owner, request, federation.now() + _CALL_SECONDS)


class Canaries:
    """Their masters are unmanaged, so they take no container and wait for none."""

    def __init__(self, service: Service, core: Core, drill: Drill, member: Member) -> None:
        self.results = DrillResults()
        self.first_failure = ""
        self._service = service
        self._core = core
        self._federation = core.federation
        self._plan = drill.plan
        self._member = member
        self._tag = f"yarn-router-drill-{drill.number}-{drill.start_ms}"
        self._caller = self._federation.router_caller._replace(is_canary=True)
        self._accepted: set[str] = set()
        self._lost: set[str] = set()
        self._stop = asyncio.Event()

    async def settle_resident(self) -> str:
        """One stays on the member throughout, as a running job would. Raises if it cannot."""
        context, owner = self._context(), self._federation.router_caller
        resident = await enrol(self._core, self._member, context, owner)
        await submit_to(self._federation, self._member, context, owner)
        self.results = replace(self.results, canaries=1)
        while (report := await self._report(resident)).yarn_application_state in states.ARRIVING:
            await asyncio.sleep(_POLL_SECONDS)
        if report.yarn_application_state in states.FINAL:
            raise Unavailable(f"{self._member.id} does not run canaries: {report.diagnostics.strip()}")
        self._accepted.add(resident)
        return resident

    async def run(self, resident: str) -> None:
        """Until `stop`, and then until those under way are through."""
        interval = max(self._plan.seconds / _ABOUT_AS_MANY, _SHORTEST_INTERVAL_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._poll(resident))
            while not self._stop.is_set():
                tasks.create_task(self._send_one())
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stop.wait(), interval)

    def stop(self) -> None:
        self._stop.set()

    async def clean_up(self) -> list[str]:
        """Counts each canary's copies on the members, and kills what is left. Gives the members that did not answer."""
        federation, copies, silent = self._federation, Counter[str](), []
        request = pb.GetApplicationsRequestProto(applicationTags=[self._tag]).SerializeToString()
        caller, deadline = federation.router_caller, federation.now() + _CALL_SECONDS
        for member, answer in (await ask_all(federation.members, "getApplications", caller, request, deadline)).items():
            if not isinstance(answer, bytes):
                silent.append(member.id)
                continue
            for report in pb.GetApplicationsResponseProto.FromString(answer).applications:
                copies[ids.application_text(report.applicationId)] += 1
                if report.yarn_application_state not in states.FINAL:
                    kill = pb.KillApplicationRequestProto(application_id=report.applicationId)
                    with suppress(Unavailable, HadoopError):
                        await federation.ask(member, "forceKillApplication", kill, _CALL_SECONDS)
        lost = len(self._lost if silent else self._lost | (self._accepted - copies.keys()))
        self.results = replace(self.results, lost=lost, duplicated=sum(count > 1 for count in copies.values()))
        return silent

    async def _send_one(self) -> None:
        started, must_avoid = self._federation.now(), self._member.obstacle is not None
        self.results = replace(self.results, canaries=self.results.canaries + 1)
        context = self._context()
        try:
            context.application_id.CopyFrom((await self._call("getNewApplication"))[1].application_id)
            application_id = ids.application_text(context.application_id)
            is_accepted = False
            while not is_accepted:
                call, _ = await self._call("submitApplication", application_submission_context=context)
                is_on_member = call.member_id == self._member.id
                if is_on_member and self._plan.kind == DrillKind.BLACKOUT:
                    break  # It got in just before the fault or after it, and may have to wait like the resident.
                is_accepted = await self._until_accepted(application_id)
        except HadoopError as error:
            self._fail(error)
            return
        finally:
            self._note_pause(started)
        if is_on_member and must_avoid and self._member.obstacle is not None and self._member.drill is not None:
            self.results = replace(self.results, misplaced=self.results.misplaced + 1)
        if is_accepted:
            self._accepted.add(application_id)
            with suppress(HadoopError):
                await self._call("forceKillApplication", application_id=context.application_id)
                self._accepted.remove(application_id)  # A busy RM may forget it from now on.

    async def _until_accepted(self, application_id: str) -> bool:
        """False if a failover has lost it before it was stored. A stock client then submits it again."""
        while True:
            await asyncio.sleep(_POLL_SECONDS / 5)
            try:
                report = await self._report(application_id)
            except HadoopError as error:
                if error.is_not_found:
                    return False
                raise
            if report.yarn_application_state == pb.FAILED:
                raise HadoopError("FAILED", report.diagnostics)
            if report.yarn_application_state not in states.ARRIVING:
                return True

    async def _poll(self, resident: str) -> None:
        # In a blackout its calls are meant to wait. They must only never hear "not found".
        is_timed = self._plan.kind != DrillKind.BLACKOUT
        while not self._stop.is_set():
            started = self._federation.now()
            try:
                if (await self._report(resident)).yarn_application_state in states.FINAL:
                    self._lost.add(resident)
            except HadoopError as error:
                if error.is_not_found:
                    self._lost.add(resident)
                elif is_timed or not error.is_try_later:
                    self._fail(error)
            if is_timed:
                self._note_pause(started)
            await asyncio.sleep(_POLL_SECONDS)

    def _context(self) -> pb.ApplicationSubmissionContextProto:
        context = canary(self._tag, self._plan.queue, self._plan.seconds + SPARE_LIFE_SECONDS)
        context.unmanaged_am = True
        return context

    def _fail(self, error: HadoopError) -> None:
        self.first_failure = self.first_failure or summaries.text(str(error))
        self.results = replace(self.results, failed=self.results.failed + 1)

    def _note_pause(self, started: float) -> None:
        pause = max(self.results.longest_pause_seconds, round(self._federation.now() - started, 2))
        self.results = replace(self.results, longest_pause_seconds=pause)

    async def _report(self, application_id: str) -> pb.ApplicationReportProto:
        _, response = await self._call("getApplicationReport", application_id=ids.parse_application(application_id))
        report: pb.ApplicationReportProto = response.application_report
        return report

    async def _call(self, name: str, **fields: Any) -> tuple[Call, Any]:
        method = METHODS[name]
        request = method.request_type(**fields).SerializeToString()
        call, answer = await perform(self._service, method, self._caller, request)
        if isinstance(answer, HadoopError):
            raise answer
        return call, method.response_type.FromString(answer)
