"""The master's connection to one Dask worker, from checking it to the end of its node."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from distributed import Client, connect
from distributed.comm import Comm

import howdah
from howdah.cluster import link
from howdah.cluster.dask import host
from howdah.cluster.dask.address import safe_address
from howdah.cluster.dask.host import NodeRequest, Offer
from howdah.cluster.dask.reads import NodeFolder
from howdah.cluster.dask.rpc import BackgroundTasks, RpcChannel
from howdah.cluster.dask.worker_resources import Capacity
from howdah.cluster.messages import (
    ContainerExited,
    NodeDisconnected,
    NodeSpec,
    Resource,
    StartContainer,
)
from howdah.runtime.actor import Envelope

_START_S = 60
_LEAST_TIMEOUT_S = 5  # A worker joins when its machine is busiest, so it may be slow.
_ENDED = "its process ended"
_NEEDED = ("howdah", "msgspec", "numpy", "psutil", "pyarrow", "pykka")
# Sent as text, because a pickled function loads only under the same Python and Howdah.
_SURVEY = """(
    "%d.%d" % __import__("sys").version_info[:2],
    [name for name in needed if not __import__("importlib.util").util.find_spec(name)],
)"""
_VERSION = "__import__('howdah').__version__"


class WorkerUnfit(Exception):
    """The worker answers, but cannot run the job. The text completes "The Dask worker X ..."."""


class WorkerFaulty(WorkerUnfit):
    """The fault is its machine's, such as a full disk, so the job may start without it."""


class Application(Protocol):
    """What runs on the nodes. The last three methods may block, and are called on any thread."""

    gpus: int | None  # As in `NodeRequest`.
    insecure: bool  # Whether a worker may be reached over a network without TLS.

    def request(self, run: str, node: str) -> NodeRequest: ...

    def size(self, share: Resource) -> Resource: ...

    def settings(self, node: NodeSpec, folder: NodeFolder, nodes: int) -> link.NodeSettings: ...

    def trial(self, node: str) -> StartContainer:
        """The container that a node must run before it may join."""

    def judge(self, trial: ContainerExited) -> None:
        """Raises WorkerUnfit if the node may not join."""

    def read(self, path: bytes, offset: int, size: int) -> bytes:
        """Answers a container's read from the master. Raises OSError."""

    def keep(self, path: bytes, offset: int, data: bytes) -> None:
        """Takes a piece of a file from a node's outbox."""


class WorkerLink:
    """Its coroutines raise WorkerUnfit, or OSError if the worker does not answer."""

    capacity: Capacity
    spec: NodeSpec

    def __init__(self, address: str, request: NodeRequest, application: Application) -> None:
        self.address, self.node = address, request.node
        self._request, self._application = request, application
        self._timeout_s = max(request.timeout_s, _LEAST_TIMEOUT_S)
        self._comm: Comm | None = None
        self._channel: RpcChannel | None = None
        self._tasks = BackgroundTasks()
        self._frames: asyncio.Queue[bytes | str] = asyncio.Queue()  # A str says why they ended.
        self._first_frames: list[bytes] = []
        self._has_joined = False

    async def open(self, client: Client, connection_args: dict[str, Any]) -> None:
        """Checks the worker, has it start a node, and opens the channel to that node."""
        try:
            safe_address(self.address, self._application.insecure)
        except ValueError as error:
            raise WorkerUnfit(f"cannot be used: {error}.") from None
        async with asyncio.timeout(self._timeout_s):
            comm = self._comm = await connect(self.address, **connection_args)
        async with asyncio.timeout(_START_S):
            await self._check_versions(client)
            offer = await self._run(client, host.start_node, msgspec.msgpack.encode(self._request))
        if isinstance(offer, str):
            raise WorkerFaulty(f"cannot host a node: {offer}")
        offer = msgspec.msgpack.decode(offer, type=Offer)
        self.capacity, self._folder = offer.capacity, NodeFolder(os.fsdecode(offer.folder))
        await comm.write(
            {"op": "howdah_host", "reply": False, "run": self._request.run, "node": self.node}
        )
        handlers: dict[str, Callable[..., Any]] = {
            "frame": self._frames.put_nowait,
            "ended": lambda: self._frames.put_nowait(_ENDED),
            "read": lambda *request: asyncio.to_thread(self._application.read, *request),
            "keep": self._keep,
        }
        self._channel = RpcChannel(comm, handlers)
        self._tasks.start(self._listen(self._channel))

    async def run_trial(self, nodes: int) -> None:
        settings = self._application.settings(self.spec, self._folder, nodes)
        self.tell("frame", msgspec.msgpack.encode(settings))
        self.tell(
            "frame", link.encode_envelope(Envelope(self._application.trial(self.node), "", 0))
        )
        timeout_s: float = _START_S
        while True:
            async with asyncio.timeout(timeout_s):
                frame = await self._frames.get()
            timeout_s = self._timeout_s
            if frame == _ENDED:
                raise WorkerUnfit("cannot start a node. The worker's own stderr may say why.")
            if isinstance(frame, str):
                raise ConnectionError(frame)
            # The node's start and first heartbeat are kept for the job. The trial's frames are not.
            if len(self._first_frames) < 2:
                self._first_frames.append(frame)
            news = None if link.is_log_line(frame) else link.decode_envelope(frame).message
            if isinstance(news, NodeDisconnected):
                raise ConnectionError(news.reason)
            if isinstance(news, ContainerExited):
                return await asyncio.to_thread(self._application.judge, news)

    async def relay(self, deliver: Callable[[bytes], object]) -> str:
        """Hands on the node's frames, and returns why there are no more."""
        self._has_joined = True
        for first in self._first_frames:
            deliver(first)
        while isinstance(frame := await self._frames.get(), bytes):
            deliver(frame)
        return frame

    def tell(self, verb: str, argument: object) -> None:
        if self._channel:
            self._channel.tell(verb, argument)

    async def leave(self) -> None:
        """Returns once the worker has ended the node and removed its files."""
        with suppress(OSError):
            if self._channel:
                await self._channel.ask("leave")
        self.close()

    def close(self) -> None:
        if self._comm:
            self._comm.abort()

    async def _listen(self, channel: RpcChannel) -> None:
        try:
            await channel.serve()
        finally:
            self._frames.put_nowait("the connection to its Dask worker closed")

    async def _keep(self, path: bytes, offset: int, data: bytes) -> None:
        if self._has_joined:
            await asyncio.to_thread(self._application.keep, path, offset, data)

    async def _check_versions(self, client: Client) -> None:
        python, missing = await self._run(client, eval, _SURVEY, {"needed": _NEEDED})
        if python != (ours := "{}.{}".format(*sys.version_info)):
            raise WorkerUnfit(f"runs Python {python}, and this is Python {ours}.")
        if missing:
            names = ", ".join(missing)
            raise WorkerUnfit(f"cannot import {names}. Install howdah[dask] where it runs.")
        if (version := await self._run(client, eval, _VERSION, {})) != howdah.__version__:
            raise WorkerUnfit(
                f"has Howdah {version}, and this is Howdah {howdah.__version__}. "
                "Install the same version on both, and restart the worker."
            )

    async def _run(self, client: Client, function: Callable[..., Any], *arguments: Any) -> Any:
        answers = await client.run(function, *arguments, workers=[self.address], on_error="return")
        answer = answers[self.address]
        if isinstance(answer, OSError):  # The scheduler could not reach the worker.
            raise answer
        if isinstance(answer, Exception):
            raise WorkerUnfit(f"cannot host a node: {answer!r}")
        return answer
