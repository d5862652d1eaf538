"""Which stored digests are still owed to which targets, and when each is tried again."""

from datetime import datetime, timedelta
from time import monotonic

from liftwise.errors import Undelivered
from liftwise.results import figures
from liftwise.results.digest import DeliveryFailure, Edition
from liftwise.schedule.delivery import Courier, Recipient
from liftwise.store.digests import Digests


class Outbox:
    """The deliveries of one turn of the scheduler, which began at `now`. Hold the report's lock while it is used."""

    def __init__(self, digests: Digests, targets: dict[str, Recipient], courier: Courier, now: datetime) -> None:
        self._digests, self._targets, self._courier = digests, targets, courier
        self._started_at, self._timer_start = now, monotonic()
        self._waits: dict[str, DeliveryFailure] = {}
        self.tried: list[tuple[str, str | None]] = []
        """Each target that was tried, with why it failed."""
        self.postponed: list[tuple[str, str]] = []
        """Each target that is owed a digest and was not tried, with the reason."""

    def recall_waits(self, editions: list[Edition]) -> None:
        """Reads which servers have asked for a wait. That holds for every digest, not only the one they refused."""
        for edition in editions:
            for name, failure in self._digests.outcomes(edition).items():
                if failure and failure.retry_at and failure.retry_at > self._now():
                    self._waits[name] = failure

    def send(self, edition: Edition, *, to_new_targets: bool) -> None:
        """Sends an edition where it has not arrived. `to_new_targets` includes those added since it was built."""
        outcomes = self._digests.outcomes(edition)
        new_targets = [name for name in self._targets if to_new_targets and name not in outcomes]
        # The one tried last goes last, so that an address at which the server hangs cannot block the others for good.
        for name in [*new_targets, *(name for name, failure in outcomes.items() if failure and name in self._targets)]:
            target, failure = self._targets[name], outcomes.get(name)
            if failure and failure.refused_settings == target.fingerprint:
                if to_new_targets:
                    self.postponed.append((name, failure.message))
            elif (wait := self._waits.get(name)) and wait.retry_at and wait.retry_at > self._now():
                self._digests.record_delivery(edition, name, wait)
                self.postponed.append((name, wait.message))
            else:
                failure = self._deliver(edition, target)
                self.tried.append((name, failure.message if failure else None))

    def _deliver(self, edition: Edition, target: Recipient) -> DeliveryFailure | None:
        """Makes and records one attempt."""
        server_error = self._courier.server_failure(target)
        if server_error and not server_error.permanent and server_error.wait is None:
            return self._failure(target, server_error)  # It is not tried, so it keeps its place in the queue.
        digest = self._digests.load(edition)
        # If the store cannot record the outcome, stop here rather than send the same digest at every call.
        self._digests.record_delivery(edition, target.name, DeliveryFailure("interrupted"))
        error = self._courier.send(target, digest)
        failure = self._failure(target, error) if error else None
        self._digests.record_delivery(edition, target.name, failure)
        return failure

    def _failure(self, target: Recipient, error: Undelivered) -> DeliveryFailure:
        """Adds to an error when the delivery is tried again."""
        if error.permanent:
            retry = (
                "This digest is tried again only if the URL or the sender changes. After any other fix, use "
                "'liftwise report --send'."
            )
            return DeliveryFailure(f"{error} {retry}", refused_settings=target.fingerprint)
        if error.wait:
            retry_at = self._now() + error.wait
            retry = f"As the server asked, it is tried again after {figures.instant(retry_at)}."
            return DeliveryFailure(f"{error} {retry}", retry_at=retry_at)
        return DeliveryFailure(f"{error} It is tried again at the next call.")

    def _now(self) -> datetime:
        """The turn's own time, which `--now` may set, moved on by however long the turn has taken."""
        return self._started_at + timedelta(seconds=monotonic() - self._timer_start)
