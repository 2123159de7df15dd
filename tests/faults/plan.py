"""An RM's reservations. tests/real/test_differential.py holds these answers to a real RM's."""

from router.sandbox.cluster import SimulatedCluster
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError
from yarnproto.queue_paths import full_path


def lacks_the_reservation(error):
    """No exception class is kept for this, so only an RM's words tell it from other refusals."""
    return "is unknown" in error.message or "does not exist in the plan" in error.message


class ReservingCluster(SimulatedCluster):
    """An RM saves a reservation before it acknowledges it, so no failover loses one. Its plan is never full."""

    def __init__(self, name, *, plan_queue="default", **options):
        super().__init__(name, **options)
        self._plan_queue = full_path(plan_queue)
        self.reservations = {}
        self._deleted = set()
        self.handlers |= {
            "submitReservation": self._reserve,
            "listReservations": self._list_reservations,
            "deleteReservation": self._delete_reservation,
        }

    def _require_plan(self, queue):
        if full_path(queue) != self._plan_queue:
            raise HadoopError(errors.YARN, f"Queue {queue} is not managed by reservation system.")

    def _reserve(self, caller, request):
        self._require_plan(request.queue)
        reservation_id, definition = ids.reservation_text(request.reservation_id), request.reservation_definition
        if definition.deadline <= self.scheduler.now_ms:
            raise HadoopError(errors.YARN, "The deadline has passed.")
        new = pb.ReservationAllocationStateProto(
            reservation_id=request.reservation_id, reservation_definition=definition, user=caller.short_name
        )
        # A repeat succeeds, whoever sends it.
        if self.reservations.setdefault(reservation_id, new).reservation_definition != definition:
            raise HadoopError(errors.YARN, f"{reservation_id} exists with another definition.")
        return b""

    def _list_reservations(self, caller, request):
        self._require_plan(request.queue)
        found = (each for key, each in self.reservations.items() if request.reservation_id in ("", key))
        return pb.ReservationListResponseProto(reservations=found)

    def _delete_reservation(self, caller, request):
        reservation_id = ids.reservation_text(request.reservation_id)
        if reservation_id in self.reservations:
            del self.reservations[reservation_id]
            self._deleted.add(reservation_id)
        elif reservation_id in self._deleted:
            raise HadoopError(errors.ILLEGAL_ARGUMENT, f"{reservation_id} does not exist in the plan.")
        else:
            raise HadoopError(errors.YARN, f"{reservation_id} is unknown.")
        return b""

    def _submit(self, caller, request):
        """It takes an application whose reservation it lacks, and then fails it."""
        context = request.application_submission_context
        application_id = ids.application_text(context.application_id)
        is_repeat = application_id in self.applications
        answer = super()._submit(caller, request)
        lacks = (
            context.HasField("reservation_id") and ids.reservation_text(context.reservation_id) not in self.reservations
        )
        if lacks and not is_repeat:
            self.scheduler.end(self.applications[application_id], pb.FAILED, "Its reservation is not active.")
        return answer
