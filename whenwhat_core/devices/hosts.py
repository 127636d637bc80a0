"""Many hosts through `jax.distributed`. Without `connect` there is one, and no port is opened."""

import contextlib
import ipaddress
import itertools
import socket
from collections.abc import Iterator

import jax

from whenwhat_core.devices.interruption import let_sigterm_end_the_process
from whenwhat_core.errors import InputError

# When a host has been silent for this long, the others exit.
HEARTBEAT_SECONDS = 30
# Preparing features may take days. A host that dies meanwhile is noticed by its heartbeat.
_PATIENCE_MS = 14 * 24 * 3600 * 1000
_barriers = itertools.count()


def listening_address(coordinator: str) -> str | None:
    """Where process 0 listens: on the coordinator's address alone, or with None on every interface.

    Debian and Ubuntu resolve a machine's own name to 127.0.1.1, which other hosts cannot reach.
    Such a name does not tell which interface they will come through.
    """
    host = coordinator.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return coordinator
    try:
        addresses = [found[4][0] for found in socket.getaddrinfo(host, None)]
    except socket.gaierror as error:
        raise InputError(f"--coordinator: cannot resolve {host!r}. {error.strerror}.") from None
    only_local = all(ipaddress.ip_address(address).is_loopback for address in addresses)
    return None if only_local and host != "localhost" else coordinator


def connect(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins the other hosts. With no arguments, JAX asks Slurm, Cloud TPU and the like."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not all(given):
        raise InputError("Give all of --coordinator, --processes and --process-id, or none.")
    if coordinator and not coordinator.rpartition(":")[2].isdigit():
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator}.")
    address = listening_address(coordinator) if coordinator and process_id == 0 else None
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other hosts: {error} Outside Slurm and Cloud TPU, give "
            "--coordinator, --processes and --process-id."
        ) from None
    let_sigterm_end_the_process()


def is_leader() -> bool:
    """Whether this is the one host that writes and prints."""
    return jax.process_index() == 0


def wait_for_all() -> None:
    if jax.process_count() > 1:
        from orbax.checkpoint import multihost

        multihost.get_barrier_sync_fn()(key=f"whenwhat-{next(_barriers)}", timeout_ms=_PATIENCE_MS)


@contextlib.contextmanager
def leader_first() -> Iterator[None]:
    """The other hosts run the block once the leader has, and so find whatever it wrote."""
    if not is_leader():
        wait_for_all()
    yield
    if is_leader():
        wait_for_all()
    wait_for_all()
