"""The scheduler's process and each worker's, in a cluster that `slurm_launch.py` starts."""

import asyncio
import json
import logging
import os
import signal
import sys
from typing import Any

import dask
from distributed import Scheduler, Security, Worker

from howdah.cluster.machine_size import MachineSize
from howdah.runtime.temporary import temporary_folder

READY = "howdah is ready: "
_CLOSE_S = 5
_REACH_S = 60


def main() -> None:
    orders = json.loads(sys.stdin.buffer.readline())
    logging.getLogger("distributed").setLevel(logging.WARNING)
    # Dask's web pages have no TLS. It always listens for them, so they are emptied.
    no_pages: dict[str, Any] = {
        f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")
    }
    with temporary_folder() as folder, dask.config.set(no_pages | {"temporary-directory": folder}):
        asyncio.run(_serve(orders))
    os._exit(0)


async def _serve(orders: dict[str, str]) -> None:
    loop, told_to_end = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, told_to_end.set)  # Nothing more is sent, so readable means closed.
    loop.add_signal_handler(signal.SIGTERM, told_to_end.set)
    keys = {
        f"tls_{role}_{part}": orders[part]
        for role in ("scheduler", "worker", "client")
        for part in ("cert", "key")
    }
    options: dict[str, Any] = {"protocol": "tls", "dashboard_address": "127.0.0.1:0"}
    options["security"] = Security(require_encryption=True, tls_ca_file=orders["cert"], **keys)
    if "port" in orders:
        host = os.environ["SLURM_LAUNCH_NODE_IPADDR"]  # Where `srun` runs, as seen from here.
        address = f"tls://{f'[{host}]' if ':' in host else host}:{orders['port']}"
        cores = MachineSize().size.cores
        server = Worker(address, nthreads=cores, memory_limit=0, death_timeout=_REACH_S, **options)
    else:
        server = Scheduler(host="0.0.0.0", port=0, dashboard=False, **options)

    async def live() -> None:
        await server
        print(f"{READY}{server.port}", flush=True)
        await server.finished()

    work = [asyncio.create_task(live()), asyncio.create_task(told_to_end.wait())]
    done, _ = await asyncio.wait(work, return_when=asyncio.FIRST_COMPLETED)
    loop.remove_reader(sys.stdin)
    await asyncio.wait([asyncio.create_task(server.close())], timeout=_CLOSE_S)
    done.pop().result()
