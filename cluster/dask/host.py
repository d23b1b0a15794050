"""In a Dask worker: hosts a node's process for as long as its master keeps the channel open.

While it has a node, the worker gains two entries in `Worker.handlers`. Dask has no public way to
stream to a worker, or from one worker to another, that does not pass through the scheduler.
"""

import asyncio
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

import msgspec
from distributed import Worker
from distributed.comm import Comm
from distributed.protocol import to_serialize
from msgspec import Struct

from howdah.cluster import gpus, link, node
from howdah.cluster.dask.outbox import Outbox
from howdah.cluster.dask.reads import NodeFolder
from howdah.cluster.dask.relay import Relay, read_chunk
from howdah.cluster.dask.rpc import BackgroundTasks, RpcChannel, describe, frames_from
from howdah.cluster.dask.worker_resources import Capacity, own_capacity
from howdah.cluster.messages import ContainerExited
from howdah.runtime.channel import framed

_CLAIM_S = 10  # A node is ended if its master has not called `howdah_host` by then.
_EXIT_S = 1.5
_RENEWALS_PER_LEASE = 4
# Dask's nanny sets this for the worker. In a node, each large allocation would be a system call.
_NOT_INHERITED = "MALLOC_TRIM_THRESHOLD_"


class NodeRequest(Struct, frozen=True, kw_only=True):
    """What a master asks of a worker."""

    run: str  # Random, so that no other job can name this one's nodes.
    node: str
    entry: str
    env: dict[str, str]
    parent_folder: bytes  # Empty for the worker's own `--local-directory`.
    timeout_s: float
    gpus: int | None = 0  # How many the node is to have. None is all that the worker has.


class Offer(Struct, frozen=True):
    folder: bytes
    capacity: Capacity


_hosted: dict[tuple[str, str], "_HostedNode"] = {}


def start_node(encoded_request: bytes, dask_worker: Worker) -> bytes | str:
    """Returns the encoded Offer, or why there is none. The master then calls `howdah_host`."""
    request = msgspec.msgpack.decode(encoded_request, type=NodeRequest)
    try:
        threads, memory = dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit
        capacity = own_capacity(threads, memory, gpus.offered(request.gpus))
        hosted = _hosted[request.run, request.node] = _HostedNode(dask_worker, request)
    except OSError as error:  # If it were raised, the master would take it for a lost connection.
        return str(error)
    dask_worker.handlers.update(_HANDLERS)
    return msgspec.msgpack.encode(Offer(os.fsencode(hosted.folder.path), capacity))


async def howdah_host(comm: Comm, run: str, node: str) -> None:
    try:
        await _hosted[run, node].serve(comm)
    finally:
        comm.abort()


async def howdah_read(run: str, node: str, path: bytes, offset: int, size: int) -> dict[str, Any]:
    if (run, node) not in _hosted:
        return {"error": f"{node} has left the job"}
    try:
        data = await asyncio.to_thread(read_chunk, _hosted[run, node].folder, path, offset, size)
    except OSError as error:
        return {"error": error.strerror or describe(error)}
    return {"data": to_serialize(memoryview(data))}  # In this form, Dask does not copy it.


_HANDLERS = {"howdah_host": howdah_host, "howdah_read": howdah_read}


class _HostedNode:
    def __init__(self, worker: Worker, request: NodeRequest) -> None:
        self.worker, self._request = worker, request
        parent = os.path.realpath(os.fsdecode(request.parent_folder) or worker.local_directory)
        os.makedirs(parent, exist_ok=True)
        self.folder = NodeFolder(tempfile.mkdtemp(prefix="howdah-", dir=parent))
        env = {name: value for name, value in os.environ.items() if name != _NOT_INHERITED}
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            self._node = node.spawn(request.entry, self.folder.path, env=env | request.env)
        except OSError:
            os.rmdir(self.folder.path)
            raise
        self._queue = self._node.connect()
        self._tasks = BackgroundTasks()
        self._shutdown: asyncio.Task[None] | None = None
        self._unclaimed = asyncio.get_running_loop().call_later(_CLAIM_S, self._shut_down)

    async def serve(self, comm: Comm) -> None:
        self._unclaimed.cancel()
        try:
            reader, writer = await asyncio.open_unix_connection(sock=self._queue.dup())
            try:
                await self._connect(comm, reader, writer)
            finally:
                writer.transport.abort()
        finally:
            await asyncio.shield(self._shut_down())

    async def _connect(
        self, comm: Comm, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        def to_node(frame: bytes) -> None:
            if not writer.is_closing():
                writer.write(framed(frame))

        async def renew() -> None:
            while True:
                await asyncio.sleep(self._request.timeout_s / _RENEWALS_PER_LEASE)
                to_node(link.STILL_HERE)

        async def leave() -> None:
            await asyncio.shield(self._shut_down())

        channel = RpcChannel(
            comm, {"frame": to_node, "lost": lambda n: relay.forget(n), "leave": leave}
        )
        # Longer than the master takes to notice a lost node, which ends the wait sooner.
        timeout_s = max(10, 3 * self._request.timeout_s)
        arguments = self.worker.connection_args
        relay = Relay(self.folder, self._request.run, arguments, timeout_s, channel.ask)
        outbox = Outbox(self.folder, channel.ask)
        for work in (
            relay.serve(),
            outbox.follow_logs(),
            renew(),
            self._pump(reader, channel, outbox),
        ):
            self._tasks.start(work)
        await channel.serve()

    async def _pump(
        self, reader: asyncio.StreamReader, channel: RpcChannel, outbox: Outbox
    ) -> None:
        """Forwards the node's frames. A container's exit waits until its files have been sent."""

        async def send_after_files(container: str, frame: bytes) -> None:
            await outbox.empty(container)
            channel.tell("frame", frame)

        async for frame in frames_from(reader):
            news = None if link.is_log_line(frame) else link.decode_envelope(frame).message
            if isinstance(news, ContainerExited) and outbox.holds(news.container):
                self._tasks.start(send_after_files(news.container, frame))
            else:
                channel.tell("frame", frame)
        channel.tell("ended")

    def _shut_down(self) -> "asyncio.Task[None]":
        async def shut_down() -> None:
            self._tasks.cancel()
            del _hosted[self._request.run, self._request.node]
            if not any(hosted.worker is self.worker for hosted in _hosted.values()):
                for name in _HANDLERS:
                    del self.worker.handlers[name]
            await asyncio.to_thread(self._end_node)

        self._shutdown = self._shutdown or asyncio.create_task(shut_down())
        return self._shutdown

    def _end_node(self) -> None:
        """Closes the node's sockets, which tells it to end. Kills it if it is slow."""
        with self._queue, suppress(OSError):
            self._queue.shutdown(socket.SHUT_RDWR)
        self._node.lifeline.close()
        deadline = time.monotonic() + _EXIT_S
        while self._node.is_alive() and time.monotonic() < deadline:
            time.sleep(0.002)
        os.kill(self._node.pid, signal.SIGKILL)  # The pid is still ours: nobody has reaped it.
        if os.waitpid(self._node.pid, 0)[1]:
            time.sleep(_EXIT_S)  # Its fork server is still ending the containers.
        shutil.rmtree(self.folder.path, ignore_errors=True)
