"""Talking to Dask: where data lie, and calls to actors that end even if a worker does."""

import asyncio
import pickle
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import dask
import numpy as np
from dask.utils import parse_timedelta
from distributed import Client, Future, LocalCluster, get_client
from distributed.protocol import to_serialize
from distributed.protocol.pickle import dumps

from fastimpl.booster import Booster

Call: TypeAlias = tuple[str, tuple]  # a method's name and its arguments
CHECK_SECONDS = 0.5  # how long an answer may take before the scheduler is asked who is alive


class WorkerLost(Exception):
    """A worker is gone or out of reach. What it was doing can be done again."""


class DataLostError(RuntimeError):
    """Training cannot go on, for want of data or workers. `booster` has the finished rounds."""

    booster: Booster | None = None


def client_or_default(client: Client | None) -> Client:
    if client is not None and not isinstance(client, Client):
        raise TypeError(f"client is a {type(client).__name__}; pass a distributed.Client, or None.")
    return client or get_client()


def blocking(client: Client, work: Callable[[], Any]) -> Any:
    """The result of `work`; for an asynchronous client, an awaitable that does it in a thread."""
    return asyncio.to_thread(work) if client.asynchronous else work()


def locate(client: Client, futures: Sequence[Future]) -> dict[Any, Sequence[str]]:
    """By key, the workers that hold each result, once Dask has recomputed any that it lost."""
    patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    pause, last_busy = 0.01, time.monotonic()
    while True:
        # Not `client.who_has`, which refuses futures that are cancelled.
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
        if any(client.processing().values()):
            last_busy = time.monotonic()
        elif time.monotonic() - last_busy > patience:
            raise DataLostError(
                f"For {patience:g} s no worker has taken up the lost partition {absent[0].key}; "
                "add workers, and resume from this error's `booster`."
            )
        time.sleep(pause)
        pause = min(2 * pause, CHECK_SECONDS)


@dataclass
class Parcel:
    """Dask pickles this whole, where it would take a list or a tuple apart."""

    content: Any

    def __reduce__(self) -> tuple:
        buffers: list[pickle.PickleBuffer] = []
        stream = dumps(self.content, buffer_callback=buffers.append)
        return _unpack, (stream, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


def _unpack(stream: bytes, buffers: list[np.ndarray]) -> Parcel:
    """Dask leaves arrays at any offset of a message, and the kernels need them aligned."""
    aligned = [buffer.copy() if buffer.ctypes.data % 8 else buffer for buffer in buffers]
    return Parcel(pickle.loads(stream, buffers=aligned))


class Actor:
    """An actor that a `ActorGroup` can call."""

    def serve(self, calls: Parcel) -> Parcel:
        """Make the calls in order, and answer the last."""
        for method, arguments in calls.content:
            answer = getattr(self, method)(*arguments)
        return Parcel(answer)


class ActorGroup:
    """One actor on each of some workers. A call without an answer rides with the next message."""

    def __init__(self, client: Client, actor: type[Actor], arguments: Mapping[str, tuple]) -> None:
        """`arguments` are those of each worker's actor, by address. They may hold futures."""
        self._client = client
        self._is_direct = client.direct_to_workers
        if self._is_direct is None:  # elsewhere, a firewall may hide the workers from the client
            self._is_direct = isinstance(client.cluster, LocalCluster)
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
        for future in self._actors.values():
            future.release()

    def tell(self, method: str, arguments: Sequence[tuple]) -> None:
        for calls, own in zip(self._waiting, arguments, strict=True):
            calls.append((method, own))

    def ask(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        self.tell(method, arguments)
        messages, self._waiting = self._waiting, [[] for _ in self._waiting]
        replies = self._client.sync(self._exchange, messages)
        for reply in replies:
            if reply["status"] != "OK":
                raise reply["exception"]
        return [reply["result"].content for reply in replies]

    def tell_all(self, method: str, *arguments: Any) -> None:
        self.tell(method, [arguments] * len(self))

    def ask_all(self, method: str, *arguments: Any) -> list[Any]:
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
        """What `distributed.Actor` sends, but in a form that can be watched and cancelled."""
        key, parcel = self._actors[address].key, to_serialize(Parcel(calls))
        message = {"actor": key, "function": "serve", "args": [parcel]}
        try:
            if self._is_direct:
                return await self._client.rpc(address).actor_execute(**message)
            relayed = {"op": "actor_execute", **message}
            return await self._client.scheduler.proxy(worker=address, msg=relayed)
        except Exception as error:  # what the actor itself raises comes back as a reply
            raise WorkerLost(f"{address} did not answer: {error!r}") from error

    async def _check_alive(self) -> None:
        alive = await self._client.scheduler.ncores(workers=list(self._actors))
        for address in self._actors.keys() - alive.keys():
            raise WorkerLost(f"{address} has left the cluster")
