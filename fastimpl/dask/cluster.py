"""Finding data on a Dask cluster, and calling actors without hanging when a worker dies."""

import asyncio
import pickle
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import dask
import numpy as np
from dask.utils import key_split, parse_timedelta
from distributed import Client, Future, LocalCluster, get_client, get_worker, secede
from distributed.core import Status
from distributed.protocol import to_serialize
from distributed.protocol.pickle import dumps

from fastimpl.booster import Booster

type Call = tuple[str, tuple]  # A method's name and its arguments.
CHECK_SECONDS = 0.5  # After this long without an answer, the scheduler is asked who is alive.
_ENDING = (Status.closing, Status.closed, Status.failed)


class WorkerLost(Exception):
    """A worker is gone or out of reach. What it was doing can be done again."""


class DataLostError(RuntimeError):
    """Training cannot go on, because data or workers were lost.

    Attributes:
        booster: The finished rounds, or None if the data were never read. Pass it as `xgb_model` to
            resume.
    """

    booster: Booster | None = None


def client_or_default(client: Client | None) -> Client:
    """Return `client`, or Dask's current client if it is None."""
    if client is not None and not isinstance(client, Client):
        raise TypeError(f"client is a {type(client).__name__}; pass a distributed.Client, or None.")
    return client or get_client()


def blocking(client: Client, work: Callable[[], Any]) -> Any:
    """Return `work()`, or for an asynchronous client an awaitable that runs it in a thread."""
    return asyncio.to_thread(work) if client.asynchronous else work()


def locate(client: Client, futures: Sequence[Future]) -> dict[Any, Sequence[str]]:
    """Return the workers that hold each future, by key, once Dask has recomputed any lost ones."""
    patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    pause, last_busy = 0.01, time.monotonic()
    while True:
        # The scheduler is asked directly, as `client.who_has` refuses cancelled futures.
        holders = client.sync(client.scheduler.who_has, keys=[future.key for future in futures])
        absent = [future for future in futures if not holders.get(future.key)]
        if not absent:
            return holders
        for future in absent:
            if future.status in ("error", "cancelled"):
                cause = future.exception() if future.status == "error" else None
                raise DataLostError(
                    f"The partition {future.key} was lost with its worker, and Dask cannot compute "
                    "it again; load the data from storage, or replicate them, and resume from "
                    "this error's `booster`."
                ) from cause
        running = chain.from_iterable(client.processing().values())
        if any(key_split(key) != keep_busy.__name__ for key in running):
            last_busy = time.monotonic()
        elif time.monotonic() - last_busy > patience:
            raise DataLostError(
                f"For {patience:g} s no worker has taken up the lost partition {absent[0].key}; "
                "add workers, and resume from this error's `booster`."
            )
        time.sleep(pause)
        pause = min(2 * pause, CHECK_SECONDS)


def keep_busy() -> None:
    """Run as a task on a worker until the task's future is released, or its client is gone.

    The scheduler does not see calls to actors. Without a running task it would take the cluster for
    idle, and shut it down or retire its workers. This task leaves the worker's threads free.
    """
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()
    while task.state in ("executing", "long-running") and worker.status not in _ENDING:
        time.sleep(CHECK_SECONDS)


@dataclass
class Parcel:
    """A wrapper that makes Dask pickle a message whole, as it would take a list or tuple apart."""

    content: Any

    def __reduce__(self) -> tuple:
        buffers: list[pickle.PickleBuffer] = []
        stream = dumps(self.content, buffer_callback=buffers.append)
        return _unpack, (stream, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


def _unpack(stream: bytes, buffers: list[np.ndarray]) -> Parcel:
    """Unpickle a parcel, aligning its arrays for the kernels, as Dask puts them at any offset."""
    aligned = [buffer.copy() if buffer.ctypes.data % 8 else buffer for buffer in buffers]
    return Parcel(pickle.loads(stream, buffers=aligned))


class Actor:
    """An object that lives on a worker, and whose methods an `ActorGroup` can call."""

    def serve(self, calls: Parcel) -> Parcel:
        """Make the calls in order, and return the result of the last one."""
        for method, arguments in calls.content:
            answer = getattr(self, method)(*arguments)
        return Parcel(answer)


class ActorGroup:
    """One actor on each of several workers, all called together.

    To save round trips, a call that needs no answer waits and goes with the next one that does.
    """

    def __init__(self, client: Client, actor: type[Actor], arguments: Mapping[str, tuple]) -> None:
        """Start an actor at each address in `arguments`, from its tuple, which may hold futures."""
        self._client = client
        self._is_direct = client.direct_to_workers
        if self._is_direct is None:  # A firewall may hide a remote cluster's workers.
            self._is_direct = isinstance(client.cluster, LocalCluster)
        self._busy: list[Any] = [
            client.submit(keep_busy, workers=[at], pure=False) for at in arguments
        ]
        self._actors = {
            address: client.submit(actor, *own, actor=True, workers=[address], pure=False)
            for address, own in arguments.items()
        }
        self._waiting: list[list[Call]] = [[] for _ in arguments]

    def __len__(self) -> int:
        return len(self._waiting)

    def assemble(self) -> None:
        """Wait until every actor has started."""
        for future in self._actors.values():
            while not future.done():
                try:
                    future.exception(CHECK_SECONDS)
                except TimeoutError:
                    self._client.sync(self._check_alive)
            if future.status != "finished":
                raise WorkerLost(f"the task {future.key} has the status {future.status!r}")

    def release(self) -> None:
        """Let Dask drop the actors, and all that they hold."""
        for future in [*self._actors.values(), *self._busy]:
            future.release()

    def tell(self, method: str, arguments: Sequence[tuple]) -> None:
        """Queue a call for each actor, with its own arguments, to be sent by the next `ask`."""
        for calls, own in zip(self._waiting, arguments, strict=True):
            calls.append((method, own))

    def ask(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        """Make any queued calls, then this one with each actor's arguments. Return the answers."""
        self.tell(method, arguments)
        messages, self._waiting = self._waiting, [[] for _ in self._waiting]
        replies = self._client.sync(self._exchange, messages)
        for reply in replies:
            if reply["status"] != "OK":
                raise reply["exception"]
        return [reply["result"].content for reply in replies]

    def tell_all(self, method: str, *arguments: Any) -> None:
        """Queue the same call for every actor."""
        self.tell(method, [arguments] * len(self))

    def ask_all(self, method: str, *arguments: Any) -> list[Any]:
        """Make the same call on every actor, and return the answers."""
        return self.ask(method, [arguments] * len(self))

    async def _exchange(self, messages: Iterable[list[Call]]) -> list[dict[str, Any]]:
        sends = list(map(asyncio.create_task, map(self._send, self._actors, messages)))
        replies = asyncio.gather(*sends)
        try:
            # Dask would try a dead address for 30 s, and wait on a frozen worker for ever.
            while not (await asyncio.wait([replies], timeout=CHECK_SECONDS))[0]:
                await self._check_alive()
            return replies.result()
        finally:
            for send in sends:
                send.cancel()
            replies.add_done_callback(lambda over: over.cancelled() or over.exception())

    async def _send(self, address: str, calls: list[Call]) -> dict[str, Any]:
        """Send the message that `distributed.Actor` would, but so that it can be cancelled."""
        key, parcel = self._actors[address].key, to_serialize(Parcel(calls))
        message = {"actor": key, "function": "serve", "args": [parcel]}
        try:
            if self._is_direct:
                return await self._client.rpc(address).actor_execute(**message)
            relayed = {"op": "actor_execute", **message}
            return await self._client.scheduler.proxy(worker=address, msg=relayed)
        except Exception as error:  # An error in the actor itself comes back as a reply instead.
            raise WorkerLost(f"{address} did not answer: {error!r}") from error

    async def _check_alive(self) -> None:
        alive = await self._client.scheduler.ncores(workers=list(self._actors))
        for address in self._actors.keys() - alive.keys():
            raise WorkerLost(f"{address} has left the cluster")
