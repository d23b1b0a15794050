"""Nodes that are hosted by the workers of a Dask cluster.

A Dask `Client` runs on a thread of its own, so that the actors never wait for it. It lists the
workers and starts a node on each. Whether a node is alive is decided by our own heartbeats.
"""

import asyncio
import resource
import secrets
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from distributed import Client, Security, rpc
from loguru import logger

from howdah.cluster.dask.address import address_of, node_name
from howdah.cluster.dask.rpc import BackgroundTasks, describe
from howdah.cluster.dask.worker import Application, WorkerLink, WorkerUnfit
from howdah.cluster.dask.worker_resources import share, share_gpus
from howdah.cluster.messages import ClusterFailed, NodeDisconnected, NodeJoined, NodeSpec
from howdah.cluster.remote_nodes import NodeLinks, Outlet
from howdah.cluster.resource_manager import REPLACEMENTS_MAX

T = TypeVar("T")

_CONNECT_S = 4
_FIRST_WORKER_S = 30
_SCHEDULER_SILENCE_S = 60
_POLL_S = 0.25
_LEAVE_S = 2


class ClusterUnusable(Exception):
    """Its text names the cause, for the user."""


class DaskNodes:
    def __init__(self, links: NodeLinks, application: Application, resumes: int) -> None:
        self.specs: list[NodeSpec] = []
        self._links, self._application, self._resumes = links, application, resumes
        self._on_loop = links.runtime.loop.call
        self._run = secrets.token_hex(16)
        self._live: set[str] = set()  # Used on the loop's thread. The rest is used on Dask's.
        self._client: Client | None = None
        self._workers: dict[str, WorkerLink] = {}  # By address.
        self._sized: set[WorkerLink] = set()
        self._nodes_started: Counter[str] = Counter()
        self._nodes_lost: Counter[str] = Counter()
        self._excluded: set[str] = set()
        self._tasks = BackgroundTasks()
        self._dask = asyncio.new_event_loop()

        warnings.filterwarnings("ignore", module="distributed")  # We check versions ourselves.
        # The master keeps a socket open to each worker.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        threading.Thread(target=self._dask.run_forever, name="Dask", daemon=True).start()

    def start(self, address: str, security: Security | None) -> None:
        """Returns once the workers that are there have been checked. Raises ClusterUnusable."""
        self._address = address
        self._connection_args = _connection_args(address, security)
        self._wait(self._reach_scheduler(security or Security()))
        if not self._wait(self._list_workers()):
            logger.warning("Waiting for a worker to join {}.", address)
        self._wait(self._add_first_workers())

    def drop(self, node: str) -> None:
        self._on_loop(partial(self._live.remove, node))
        self._on_loop(partial(self._links.disconnect, node))

    def bar(self, node: str) -> None:
        self._dask.call_soon_threadsafe(self._excluded.add, str(address_of(node)))

    def replace(self) -> None:
        """Nothing to do: `_watch` already starts a node on every worker that is listed."""

    def close(self) -> None:
        async def leave() -> None:
            self._tasks.cancel()
            with suppress(TimeoutError):  # A slow worker finishes cleaning up by itself.
                async with asyncio.timeout(_LEAVE_S):
                    await asyncio.gather(*(worker.leave() for worker in self._workers.values()))
                    if self._client:
                        await self._client.close()

        self._wait(leave())

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._dask)
        try:
            return future.result()
        finally:
            future.cancel()  # After a Ctrl-C.

    async def _reach_scheduler(self, security: Security) -> None:
        try:
            # Dask's own timeout does not cover its handshake.
            async with (
                asyncio.timeout(_CONNECT_S + 1),
                rpc(
                    self._address, timeout=_CONNECT_S, connection_args=self._connection_args
                ) as peer,
            ):
                kind = (await peer.identity())["type"]
            if kind == "Scheduler":  # A Client that is pointed at a worker fails obscurely.
                self._client = await Client(
                    self._address, security=security, asynchronous=True, set_as_default=False
                )
                for topic in ("print", "warn"):  # Other users' tasks must not write in our output.
                    self._client.unsubscribe_topic(topic)
        except Exception as error:
            raise ClusterUnusable(
                f"Cannot reach the Dask scheduler at {self._address}: {describe(error)}. Check "
                "that it is running, and expects this scheme and, over TLS, this certificate."
            ) from None
        if kind != "Scheduler":
            raise ClusterUnusable(f"{self._address} is a Dask {kind}, not a scheduler.")

    async def _list_workers(self) -> list[str]:
        assert self._client
        try:
            async with asyncio.timeout(_SCHEDULER_SILENCE_S):
                return list(await self._client.nthreads())
        except Exception as error:
            reason = f"The Dask scheduler at {self._address} was lost: {describe(error)}."
            raise ClusterUnusable(reason) from None

    async def _add_first_workers(self) -> None:
        deadline = self._dask.time() + _FIRST_WORKER_S
        while not (addresses := await self._list_workers()):
            if self._dask.time() > deadline:
                raise ClusterUnusable(f"No worker joined {self._address} in {_FIRST_WORKER_S} s.")
            await asyncio.sleep(_POLL_S)
        workers = [self._new_link(address) for address in addresses]
        failures = await self._start_nodes(workers)
        unfit = [worker for worker, error in failures.items() if type(error) is WorkerUnfit]
        if unfit or len(failures) == len(workers):
            first, *others = unfit or workers
            more = f"\n{len(others) + 1} of the {len(workers)} workers cannot run the job."
            raise ClusterUnusable(_complaint(first, failures[first]) + (more if others else ""))
        for worker in workers:
            if worker in failures:
                self._reject(worker, failures[worker])
            else:
                self.specs.append(worker.spec)
                self._attach(worker)
        self._tasks.start(self._watch())

    async def _watch(self) -> None:
        try:
            while True:
                await asyncio.sleep(_POLL_S)
                listed = await self._list_workers()
                self._excluded.intersection_update(listed)
                new = [a for a in listed if a not in self._workers and a not in self._excluded]
                for address in new:
                    self._tasks.start(self._add_late_worker(self._new_link(address)))
        except ClusterUnusable as error:
            # The scheduler only lists workers. If it has died, they will end themselves.
            note = "{} The job goes on while its workers last, but no other can join."
            self._on_loop(partial(logger.warning, note, str(error)))
            while self._workers:
                await asyncio.sleep(_POLL_S)
            self._links.runtime.send(ClusterFailed(str(error)))

    async def _add_late_worker(self, worker: WorkerLink) -> None:
        if failures := await self._start_nodes([worker]):
            self._reject(worker, failures[worker])
        else:
            self._attach(worker)
            self._on_loop(partial(self._links.runtime.send, NodeJoined(worker.spec)))

    def _new_link(self, address: str) -> WorkerLink:
        node = node_name(address, self._resumes, self._nodes_started[address])
        self._nodes_started[address] += 1
        request = self._application.request(self._run, node)
        worker = self._workers[address] = WorkerLink(address, request, self._application)
        return worker

    async def _start_nodes(self, workers: list[WorkerLink]) -> dict[WorkerLink, BaseException]:
        """Starts a node on each worker and runs its trial. Returns the failures."""
        failures = await _each(workers, lambda w: w.open(self._client, self._connection_args))
        opened = [worker for worker in workers if worker not in failures]
        earlier = [(worker.capacity, worker.spec.size) for worker in self._sized]
        held = [(worker.capacity, worker.spec.gpus) for worker in self._sized]
        capacities = [worker.capacity for worker in opened]
        hands = share_gpus(capacities, held, self._application.gpus)
        for worker, size, gpus in zip(opened, share(capacities, earlier), hands, strict=True):
            # A machine stands in for a rack: its workers are near, and are lost together.
            rack = worker.capacity.machine
            worker.spec = NodeSpec(worker.node, rack, self._application.size(size), gpus)
        self._sized.update(opened)
        return failures | await _each(opened, lambda worker: worker.run_trial(len(self._workers)))

    def _reject(self, worker: WorkerLink, error: BaseException) -> None:
        self._forget(worker)
        if isinstance(error, WorkerUnfit):
            self._excluded.add(worker.address)
        # The scheduler still lists a lost worker for a while. Failing to reach it again is no news.
        if isinstance(error, WorkerUnfit) or self._nodes_started[worker.address] == 1:
            complaint = _complaint(worker, error)
            self._on_loop(partial(logger.warning, "{}\nThe job goes on without it.", complaint))
            gone = NodeDisconnected(worker.node, complaint)  # For the log.
            self._on_loop(partial(self._links.runtime.send, gone))

    def _attach(self, worker: WorkerLink) -> None:
        to_dask, node = self._dask.call_soon_threadsafe, worker.node

        def connect() -> None:
            outlet = Outlet(
                lambda frame: to_dask(worker.tell, "frame", frame), partial(to_dask, lose)
            )
            self._live.add(node)
            self._links.attach(node, outlet)

        def if_live(call: Callable[[Any], object], argument: object) -> None:
            self._on_loop(lambda: node in self._live and call(argument))

        async def relay() -> None:
            reason = await worker.relay(partial(if_live, self._links.receive))
            if_live(self._links.runtime.send, NodeDisconnected(node, reason))

        def lose() -> None:
            self._forget(worker)
            self._nodes_lost[worker.address] += 1
            if self._nodes_lost[worker.address] > REPLACEMENTS_MAX:
                self._excluded.add(worker.address)
            for other in self._workers.values():
                other.tell("lost", node)

        self._on_loop(connect)
        self._tasks.start(relay())

    def _forget(self, worker: WorkerLink) -> None:
        worker.close()
        del self._workers[worker.address]
        self._sized.discard(worker)


async def _each(
    workers: Iterable[WorkerLink], step: Callable[[WorkerLink], Coroutine[Any, Any, None]]
) -> dict[WorkerLink, BaseException]:
    errors = await asyncio.gather(*map(step, workers), return_exceptions=True)
    return {worker: error for worker, error in zip(workers, errors, strict=True) if error}


def _complaint(worker: WorkerLink, error: BaseException) -> str:
    what = (
        str(error) if isinstance(error, WorkerUnfit) else f"cannot be reached: {describe(error)}."
    )
    return f"The Dask worker {worker.address} {what}"


def _connection_args(address: str, security: Security | None) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = (security or Security()).get_connection_args("client")
    except (OSError, ValueError) as error:
        raise ClusterUnusable(
            f"The files that Dask's distributed.comm.tls settings name cannot be used: {error}."
        ) from None
    if address.startswith("tls") and not arguments["ssl_context"]:
        raise ClusterUnusable(
            f"{address} takes only clients with a certificate. Give Dask's settings "
            "distributed.comm.tls.ca-file, .client.cert and .client.key."
        )
    return arguments
