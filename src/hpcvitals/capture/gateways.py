"""ClusterShell's tree mode: gateways open the connections to the hosts behind them."""

import os
import re
import shlex
import shutil
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ClusterShell.NodeSet import NodeSet
from ClusterShell.Propagation import RouteResolvingError
from ClusterShell.Task import task_self
from ClusterShell.Topology import TopologyError, TopologyGraph
from ClusterShell.Worker.Exec import ExecWorker
from ClusterShell.Worker.Tree import TreeWorker

from hpcvitals.capture.route import READY, Client, Route, Visit, command_on

_ROOT = "root"
_MOST_BYTES = 100_000  # Of one command, which Linux limits to 128 KiB.
_LAUNCHED = re.compile(rb"hpcvitals-launched (.*) (\d+(?:\.\d+)?)\S*")
_END = "END_OF_HPCVITALS_PROBE"


def _command(cases: list[str], stdin: str) -> str:
    """What a gateway runs for each host, with the host's key in place of %h."""

    def literal(text: str) -> str:
        return re.sub(r"%(?=\{?hosts)", "%''", text).replace("%", "%%")

    launch = f"""esac
date "+hpcvitals-launched $SSH_CONNECTION $PPID %s.%N"
exec "$@" <<'{_END}'
{stdin}{_END}
"""
    return "case %h in\n" + literal("".join(cases) + launch)


class _GatewayClient(Client):
    _ready = False

    def _on_nodeset_msgline(self, nodes: str, msg: bytes, sname: str) -> None:
        """Keeps a login's chatter out of ClusterShell's protocol."""
        if sname == self.worker.SNAME_STDERR:
            self.worker.route.complaints[nodes] = msg.decode(errors="replace").strip()
        elif self._ready:
            super()._on_nodeset_msgline(nodes, msg, sname)
        else:
            self._ready = msg.endswith(READY)


class _GatewayWorker(ExecWorker):  # type: ignore[misc]
    SHELL_CLASS = _GatewayClient

    def __init__(self, route: "ThroughGateways", *arguments: Any, **options: Any) -> None:
        self.route, self.argv = route, route.commands.__getitem__
        super().__init__(*arguments, **options)


class ThroughGateways(Route):
    """The gateways share the hosts, and the others take over from one that cannot be reached."""

    def __init__(self, visits: list[Visit], fanout: int, cancelled: threading.Event) -> None:
        super().__init__(visits, fanout, cancelled)
        self._timeout = max(visit.host.timeout for visit in visits)
        self._gateways = {f"gateway{number}": gateway for number, gateway in enumerate(visits[0].host.gateways)}
        self.commands = {
            key: command_on(
                gateway.ssh,
                self._timeout,
                f"echo {READY.decode()}; exec env CLUSTERSHELL_GW_LOG_DIR=/dev/null "
                f"{shlex.quote(gateway.python)} -Bu -m ClusterShell.Gateway",
            )
            for key, gateway in self._gateways.items()
        }
        self.complaints: dict[str, str] = {}
        self._launches: dict[bytes, list[tuple[float, Visit]]] = defaultdict(list)
        self._began, self._last_heard = time.time(), time.monotonic()

    def schedule(self, task: Any) -> None:
        graph = TopologyGraph()
        graph.add_route(NodeSet(_ROOT), NodeSet.fromlist(self._gateways))
        graph.add_route(NodeSet.fromlist(self._gateways), NodeSet(f"host[0-{len(self.visits) - 1}]"))
        task.topology = graph.to_tree(_ROOT)
        task.set_info("grooming_delay", 0.1)
        task.set_default("distant_worker", lambda *arguments, **options: _GatewayWorker(self, *arguments, **options))

        alike: dict[tuple[str, float], list[str]] = defaultdict(list)
        for node, visit in self.visits.items():
            alike[visit.stdin, visit.host.timeout].append(node)
        for (stdin, timeout), nodes in alike.items():
            cases = [f"{node}) set -- {shlex.join(self.visits[node].argv)};;\n" for node in nodes]
            step = max(1, (_MOST_BYTES - len(stdin)) // max(map(len, cases)))
            for first in range(0, len(nodes), step):
                # remote=False: the gateway runs our ssh command, with each host's own variables, and not its own.
                some, command = (
                    NodeSet.fromlist(nodes[first : first + step]),
                    _command(cases[first : first + step], stdin),
                )
                task.schedule(TreeWorker(some, self, timeout, command=command, stderr=True, remote=False))

    def run(self) -> None:
        missing = {key: argv[0] for key, argv in self.commands.items() if not shutil.which(argv[0])}
        self.complaints = {key: f"{program} is not installed here" for key, program in missing.items()}
        if not missing:
            with suppress(RouteResolvingError, TopologyError):  # No gateway is left.
                super().run()
        self.give_up(self._failure("it stopped answering"))
        # A gateway's clock may be off too, but it tells how long after the first host each other one was asked.
        for launches in self._launches.values():
            first = min(moment for moment, _ in launches)
            for moment, visit in launches:
                visit.asked = self._began + moment - first

    def _failure(self, otherwise: str) -> str:
        names = " and ".join(gateway.name for gateway in self._gateways.values())
        why = next((text for text in self.complaints.values() if text), otherwise)
        return f"the gateway {names} failed ({why})"

    def ev_timer(self, timer: Any) -> None:
        super().ev_timer(timer)
        # A gateway keeps each host's deadline, and nothing in ClusterShell keeps the gateway's.
        if time.monotonic() - self._last_heard > self._timeout + 3:
            self.complaints.clear()
            self.give_up(self._failure(f"no answer in {self._timeout:g} s"))
            task_self().abort()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        self._last_heard = time.monotonic()
        if not (visit := self.visits.get(node)):
            self.complaints[node] = msg.decode(errors="replace").strip()
        elif not visit.ready and (launched := _LAUNCHED.fullmatch(msg)):
            self._launches[launched[1]].append((float(launched[2]), visit))
        else:
            visit.hear(sname, msg)

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        if rc == os.EX_PROTOCOL:  # ClusterShell's word for a gateway that was lost.
            self.visits[node].end(complaint=self._failure("the connection to it was lost"))
        super().ev_hup(worker, node, rc)
