"""A Dask cluster as an executor: its hosts, their devices by model, and which serve a job."""

import dataclasses
import functools
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from gpubench.cluster import survey
from gpubench.cluster.remote import Connection, RemoteSupervisor, SentWorkloads
from gpubench.cluster.survey import Host
from gpubench.core.device import HOST, Device
from gpubench.core.errors import GpubenchError
from gpubench.engine.discovery import MAY_BE_A_CPU, NoDevice, select
from gpubench.engine.executor import Allocation, Executor, Key, PhysicalDevice
from gpubench.engine.locks import CPU
from gpubench.engine.models import ClusterDevice, Model, labels_of
from gpubench.workloads.base import Workload

POLL_SECONDS = 0.25
FIRST_WORKER_SECONDS = 30.0
# Once one worker has answered, any that takes longer than this joins later.
STRAGGLER_SECONDS = 20.0
SURVEY_SECONDS = 180.0
WATCH_SECONDS = 0.5


class DaskExecutor(Executor):
    """Runs workers on the hosts of a Dask cluster, whose `devices` it groups by model.

    hosts: each Dask worker's host, by the worker's address.
    refusals: why a Dask worker cannot serve, by its address.
    """

    place = "in the cluster"

    def __init__(self, client: Any) -> None:
        _check_client(client)
        self.client = client
        self.hosts: dict[str, Host] = {}
        self.refusals: dict[str, str] = {}
        self._expected = survey.installation()
        self._needs_cpu_runtime = False
        self._asked: set[str] = set()
        self._answers: queue.SimpleQueue[tuple[str, Host | str | None]] = queue.SimpleQueue()
        self._first_survey()
        self.devices = self._by_model()

    @property
    def with_drivers(self) -> list[ClusterDevice]:
        """Without the CPUs on which only functions and programs can run."""
        return [device for device in self.devices if device.backend != HOST]

    @property
    def warnings(self) -> list[str]:
        reasons = dict.fromkeys(self.refusals.copy().values())
        return [*(f"A Dask worker was left out: {reason}" for reason in reasons), *self._lacks()]

    def _lacks(self) -> list[str]:
        hosts = (host for host in self.hosts.copy().values() if host.lack)
        return sorted({f"{host.name} cannot run kernels on its CPU. {host.lack}" for host in hosts})

    def provide_for(self, wanted: Any) -> None:
        """If kernels on `device=wanted` would use CPUs, have each host get its runtime."""
        word = wanted.kind if isinstance(wanted, Device) else str(wanted).casefold()
        if not self._needs_cpu_runtime and word in (("cpu",) if self.has_gpu() else MAY_BE_A_CPU):
            self._needs_cpu_runtime = True
            self.hosts.clear()
            self._first_survey()
            self.devices = self._by_model()

    def select(self, wanted: Any, workload: Workload | None) -> Device:
        if not workload or workload.needs_driver:
            self.provide_for("cpu" if workload and workload.scales else wanted)
            if not self.with_drivers:
                raise NoDevice(" ".join(["The cluster has no device for kernels.", *self._lacks()]))
        return select(wanted, workload, self.devices)

    def has_gpu(self) -> bool:
        return any(device.kind == "gpu" for device in self.devices)

    def on_offer(self, *, needs_driver: bool) -> Sequence[Device]:
        return self.with_drivers if needs_driver else self.devices

    def allocate(
        self, devices: Sequence[Device], spread: Sequence[tuple[Any, Device]]
    ) -> Allocation:
        return DaskAllocation(self, devices)

    def members(self) -> Collection[str]:
        try:
            if self.client.status == "running":
                return self.client.nthreads().keys()
            cause = f"it is {self.client.status}"
        except Exception as error:
            cause = repr(error)
        raise GpubenchError(
            f"The Dask client has no scheduler: {cause}. Connect a new one and repeat the call; "
            "with store=, it resumes."
        )

    def update(self, members: Collection[str], wait: float = 0) -> None:
        """Forget the workers that have left, ask the new ones, and take in what they have said."""
        for address in self.hosts.keys() - members:
            del self.hosts[address]
        for address in set(members) - self.hosts.keys() - self.refusals.keys() - self._asked:
            self._asked.add(address)
            threading.Thread(target=self._survey, args=(address,), daemon=True).start()
        while (found := self._next_answer(wait)) is not None:
            (address, answer), wait = found, 0
            self._asked.remove(address)
            if isinstance(answer, str):
                self.refusals[address] = answer
            elif answer and address in members:
                self.hosts[address] = self._named_apart(answer)

    def _next_answer(self, wait: float) -> tuple[str, Host | str | None] | None:
        try:
            return self._answers.get(timeout=wait)
        except queue.Empty:
            return None

    def _survey(self, address: str) -> None:
        try:
            answer = self._run(survey.survey, address)
            if isinstance(answer, Host) and self._needs_cpu_runtime:
                answer = self._run(survey.survey_with_runtime, address)
        except (OSError, KeyError):  # it is on its way out
            answer = None
        except Exception as error:
            answer = f"{address} failed ({error!r}). Install the client's gpubench there."
        self._answers.put((address, answer if self.client.status == "running" else None))

    def _run(self, function: Callable[..., Any], address: str) -> Any:
        return self.client.run(function, self._expected, workers=[address])[address]

    def _named_apart(self, host: Host) -> Host:
        """Results tell hosts by their names, so two machines must not share one."""
        names = {each.machine: each.name for each in self.hosts.values()}
        is_taken = host.name in names.values()
        name = f"{host.name} ({host.machine[:8]})" if is_taken else host.name
        return dataclasses.replace(host, name=names.get(host.machine, name))

    def _first_survey(self) -> None:
        started, answered = time.monotonic(), None
        while True:
            self.update(members := self.members(), POLL_SECONDS)
            now, is_awaited = time.monotonic(), bool(self._asked & set(members))
            answered = answered or (now if self.hosts else None)
            if answered and (not is_awaited or now - answered > STRAGGLER_SECONDS):
                return
            if members and set(members) <= self.refusals.keys():
                raise GpubenchError(f"No Dask worker can serve. {self.refusals[min(members)]}")
            if now - started > (SURVEY_SECONDS if members else FIRST_WORKER_SECONDS):
                raise GpubenchError(
                    f"No Dask worker has answered in {now - started:.0f} s, so the cluster's "
                    "devices are not known. Start one, and call client.wait_for_workers(1) first. "
                    "If they are still downloading PoCL, repeat the call."
                )

    def _by_model(self) -> list[ClusterDevice]:
        """GPUs first, and of those the model of which there are most."""
        found: dict[Model, dict[tuple[str, str], tuple[str, Device]]] = {}
        for address, host in sorted(self.hosts.items(), key=lambda pair: (pair[1].name, pair[0])):
            for device, model in host.devices.items():
                found.setdefault(model, {})[host.machine, device.physical] = address, device
        models = sorted(found, key=lambda model: (model.kind != "gpu", -len(found[model])))
        firsts = {model: next(iter(found[model].values())) for model in models}
        ids, labels = Counter(device.id for _, device in firsts.values()), labels_of(models)
        devices: list[ClusterDevice] = []
        for model, (address, device) in firsts.items():
            own: dict[str, Any] = {
                "id": device.id if ids[device.id] == 1 else f"{device.id}/{len(devices)}",
                "name": labels[model],
                # Models that agree in this are timed together, which takes one worker with both.
                "physical": f"{address}/{device.physical}",
                "hosts": tuple(self.hosts[each].name for each, _ in found[model].values()),
                "ask": functools.partial(self._ask, model),
            }
            devices.append(ClusterDevice(**vars(device) | own, model=model))
        return devices

    def _ask(self, model: Model, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Widgets ask in the background, so a scheduler's loss is left for a run to report."""
        try:
            return self._answers_of(model, function, *arguments)
        except Exception:
            if self._is_connected():
                raise
            return []

    def _is_connected(self) -> bool:
        try:
            self.members()
        except GpubenchError:
            return False
        return True

    def _answers_of(self, model: Model, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        members = self.members()
        one_each = {
            host.machine: (address, device)
            for address, host in self.hosts.copy().items()
            for device, its_model in host.devices.items()
            if its_model == model and address in members
        }
        if not (devices := dict(one_each.values())):
            return []
        answers = self.client.run(
            survey.answer, function, devices, *arguments, workers=list(devices), on_error="ignore"
        )
        return list(answers.values())


class DaskAllocation(Allocation):
    """Follows the Dask workers as they come and go. Of those that see a device, one serves it."""

    is_cluster = True

    def __init__(self, cluster: DaskExecutor, devices: Sequence[Device]) -> None:
        super().__init__()
        self._cluster = cluster
        self._labels = {d.model: d.name for d in devices if isinstance(d, ClusterDevice)}
        self._machine = survey.machine()
        self._connections: dict[str, Connection] = {}
        self._sent = defaultdict[str, SentWorkloads](SentWorkloads)
        self._served: dict[Key, tuple[PhysicalDevice, Connection]] = {}
        self._failure: GpubenchError | None = None
        self._closed = threading.Event()
        self._assign()
        threading.Thread(target=self._watch, name="gpubench cluster", daemon=True).start()

    @property
    def warnings(self) -> list[str]:
        return self._cluster.warnings

    def current(self) -> list[PhysicalDevice]:
        if self._failure:
            raise self._failure
        return [device for device, connection in self._served.values() if not connection.is_lost]

    def _watch(self) -> None:
        try:
            while not self._closed.wait(WATCH_SECONDS):
                members = self._cluster.members()
                for address, connection in list(self._connections.items()):
                    if connection.is_lost or address not in members:
                        self._connections.pop(address).close()
                        self._cluster.hosts.pop(address, None)  # another may have its address
                self._cluster.update(members)
                self._assign()
        except GpubenchError as error:
            self._failure = error
            self._close_connections()

    def _assign(self) -> None:
        served = {key: pair for key, pair in self._served.items() if not pair[1].is_lost}
        hosts = sorted(
            self._cluster.hosts.items(), key=lambda pair: pair[0] not in self._connections
        )
        for address, host in hosts:
            for physical, devices in self._wanted_on(host).items():
                place, labels = (host.machine, physical), devices.keys()
                if not any(key[:2] == place and key[2] >= labels for key in served):
                    connection = self._connection(address, host)
                    device = self._physical_device(host, physical, devices, connection)
                    served[device.key] = device, connection
        self._served = served

    def _wanted_on(self, host: Host) -> dict[str, dict[str, Device]]:
        found: dict[str, dict[str, Device]] = {}
        for device, model in host.devices.items():
            if model in self._labels:
                found.setdefault(device.physical, {})[self._labels[model]] = device
        return found

    def _connection(self, address: str, host: Host) -> Connection:
        if address not in self._connections:
            sent = self._sent[host.machine]
            self._connections[address] = Connection(self._cluster.client, address, sent, self.stop)
        return self._connections[address]

    def _physical_device(
        self, host: Host, physical: str, devices: dict[str, Device], connection: Connection
    ) -> PhysicalDevice:
        return PhysicalDevice(
            *(host.name, host.machine, physical, devices),
            supervisor=functools.partial(RemoteSupervisor, connection, physical),
            room=lambda: host.room,
            is_shared=True,
            runs_the_client=physical == CPU and host.machine == self._machine,
            # Under a batch system, each worker of a host may call its own card number 0.
            tag=f"@{physical}" if host.is_partial and physical != CPU else "",
        )

    def _close_connections(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()

    def close(self) -> None:
        self._closed.set()
        self._close_connections()
        for sent in list(self._sent.values()):
            sent.futures.clear()


def executor_for(client: Any) -> Executor:
    """What the argument `executor=` means."""
    return Executor() if client is None else DaskExecutor(client)


def _check_client(executor: Any) -> None:
    try:
        from distributed import Client
    except ImportError as error:
        raise GpubenchError(
            "executor= needs Dask: `pip install 'gpubench-lab[cluster]'`."
        ) from error
    if not isinstance(executor, Client):
        raise GpubenchError(
            f"executor must be a Dask client, not a {type(executor).__name__}. Give "
            "distributed.Client(cluster), or Client(address)."
        )
    if executor.asynchronous:
        raise GpubenchError("executor is an asynchronous client. Make one without asynchronous=.")
