"""How ranks on different daemons agree on an edit. src/client/sync.rs has the same rules."""

from typing import NamedTuple

from graphfeed._errors import RunError


class Offer(NamedTuple):
    """What one rank brings to `sync()`."""

    step: int
    plan: bytes | None  # of the last batch taken, unless the loader has been moved since
    current: str = ""
    ready: str = ""
    automatic: bool = False
    failure: str | None = None


def agreed_version(offers: list[Offer]) -> str | None:
    """The version that all ranks switch to now, if there is one. Every rank reaches the same verdict."""
    for rank, offer in enumerate(offers):
        if offer.failure:
            raise RunError(f"rank {rank} could not ask its daemon: {offer.failure}")
    if any(offer.automatic for offer in offers):
        return None
    steps = [offer.step for offer in offers]
    if len(set(steps)) > 1:
        raise RunError(f"all ranks must call sync() at the same step, and they are at steps {steps}")
    ready = {offer.ready for offer in offers}
    current = {offer.current for offer in offers}
    plans = {offer.plan for offer in offers} - {None}
    if len(plans) > 1 or (len(current) > 1 and len(ready) > 1):
        raise RunError(
            f"the ranks follow different plans at step {steps[0]}: their daemons have different stream files or data, "
            "or they loaded different checkpoints"
        )
    return ready.pop() if len(ready) == 1 and current != ready else None
