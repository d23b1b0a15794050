"""Divides each machine's cores and memory between the Dask workers on it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from howdah.cluster import gpus, slurm
from howdah.cluster.machine_size import MachineSize
from howdah.cluster.messages import Resource
from howdah.runtime import linux
from howdah.runtime.cgroups import own_cgroups
from howdah.runtime.units import physical_memory


class Capacity(Struct, frozen=True):
    """What one worker may use."""

    machine: str
    allowed: Resource  # By `--nthreads` and `--memory-limit`.
    pools: dict[str, Resource]  # Workers that name the same pool draw on it together.
    gpus: tuple[str, ...] = ()
    # Workers with the same view name each GPU alike. Two containers may each have a device 0.
    view: str = ""


def own_machine() -> str:
    """A name for this machine that is the same inside its Docker containers."""
    return "machine-" + linux.boot_id()


def own_capacity(threads: int, memory_limit: int | None, devices: Sequence[str]) -> Capacity:
    machine = own_machine()
    cpus = sorted(linux.usable_cpus())
    physical = physical_memory()
    pools = {
        machine: Resource(os.cpu_count() or 1, physical),
        f"{machine} cpus {cpus}": Resource(len(cpus), physical),
        f"{machine} {own_cgroups()} {slurm.job()}": MachineSize().size,
    }
    allowed, view = Resource(threads, memory_limit or physical), linux.namespace("mnt")
    return Capacity(machine, allowed, pools, tuple(devices), f"{machine} {view}")


def share_gpus(
    newcomers: Sequence[Capacity],
    earlier: Iterable[tuple[Capacity, Sequence[str]]],
    wanted: int | None,
) -> list[tuple[str, ...]]:
    """Deals each newcomer its devices, from those that no `earlier` node has."""
    taken: defaultdict[str, set[str]] = defaultdict(set)
    for capacity, devices in earlier:
        taken[capacity.view].update(devices)
    hands: dict[int, tuple[str, ...]] = {}
    for view in {capacity.view for capacity in newcomers}:
        offers = {n: each.gpus for n, each in enumerate(newcomers) if each.view == view}
        hands |= zip(offers, gpus.deal(list(offers.values()), wanted, taken[view]), strict=True)
    return [hands[number] for number in range(len(newcomers))]


def share(
    newcomers: Sequence[Capacity], earlier: Iterable[tuple[Capacity, Resource]]
) -> list[Resource]:
    """A size for each newcomer, out of what the `earlier` nodes have left.

    A node cannot shrink, so one that finds its machine full still gets one core, and the memory
    that an even split would have given it.
    """
    taken: defaultdict[str, list[Resource]] = defaultdict(list)
    for capacity, size in earlier:
        for name in capacity.pools:
            taken[name].append(size)
    waiting = Counter(name for capacity in newcomers for name in capacity.pools)
    sizes = {}
    # Workers with the fewest threads go first, so that the cores they leave go to the others.
    for number, capacity in sorted(enumerate(newcomers), key=lambda each: each[1].allowed.cores):
        cores, memory = capacity.allowed.cores, capacity.allowed.memory
        for name, pool in capacity.pools.items():
            left = pool.cores - sum(size.cores for size in taken[name])
            cores = min(cores, left // waiting[name])
            memory = min(memory, pool.memory // (len(taken[name]) + waiting[name]))
        sizes[number] = Resource(max(1, cores), memory)
        for name in capacity.pools:
            taken[name].append(sizes[number])
            waiting[name] -= 1
    return [sizes[number] for number in range(len(newcomers))]
