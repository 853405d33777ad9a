"""The answers to a loader's requests, as batches on the host or the device."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from graphfeed._batch import Batch
from graphfeed._errors import DaemonUnavailable, Error
from graphfeed._feed import Delivery, Feed
from graphfeed._ids import OriginalIds
from graphfeed._requests import Lookahead, Request, Requester
from graphfeed._seeds import Seeds

if TYPE_CHECKING:
    from graphfeed._device import DeviceFeed


class Sampling:
    """`prepare` brings the loader to the run and the rank in which a request counts."""

    def __init__(self, feed: Feed, device_feed: "DeviceFeed | None", ids: OriginalIds) -> None:
        self.feed = feed
        self._requester = Requester(feed)
        self._device_feed = device_feed
        self._ids = ids

    def one(self, seeds: Seeds, prepare: Callable[[], None]) -> Batch:
        with self.feed.lock:
            prepare()
            return self.take([Request(seeds)])

    def each(self, all_seeds: Iterable[Seeds], prepare: Callable[[], None]) -> Iterator[Batch]:
        return _Batches(self, Lookahead(self._requester, all_seeds), prepare)

    def take(self, requests: list[Request]) -> Batch:
        """The batch of the first."""
        if self._device_feed:
            tensors, delivery = self._device_feed.take_requested(
                lambda: self._requester.fetch(requests), lambda: self._peek(requests[1:2])
            )
            batch = Batch(tensors, self._ids)
        else:
            delivery = self._requester.fetch(requests)
            batch = Batch(delivery.frame, self._ids)
        self._requester.advance(delivery)
        return batch

    def _peek(self, requests: list[Request]) -> Delivery | None:
        if requests and requests[0].delivery is None:
            self.feed.peek(-1)
        return requests[0].delivery if requests else None


class _Batches:
    """One loop. It is not a generator, since an interrupt or an error would end one for good."""

    def __init__(self, sampling: Sampling, lookahead: Lookahead, prepare: Callable[[], None]) -> None:
        self._sampling, self._lookahead, self._prepare = sampling, lookahead, prepare

    def __iter__(self) -> "_Batches":
        return self

    def __next__(self) -> Batch:
        with self._sampling.feed.lock:
            self._prepare()
            requests = self._lookahead.coming()
            try:
                batch = self._sampling.take(requests)
            except Error as error:
                # Seeds that were refused have had their turn. Those that the daemon has not seen get another.
                if not isinstance(error, DaemonUnavailable):
                    self._lookahead.pass_first()
                raise
            self._lookahead.pass_first()
            return batch
