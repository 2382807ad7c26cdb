"""How each probed host is reached, and what is asked of it."""

from dataclasses import dataclass

from hpcvitals.inventory import variables as known
from hpcvitals.inventory.connection import ssh_command
from hpcvitals.inventory.tree import Variables

FANOUT = 128
_ONE_HOST_ONLY = ("ansible_host", "ansible_ssh_host", "ansible_connection")


@dataclass(frozen=True)
class Request:
    """What one host is asked, beyond what all are."""

    mounts: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    commands: tuple[tuple[str, str], ...] = ()  # The site's own probes: a name and a line of shell.


@dataclass(frozen=True)
class Gateway:
    name: str
    ssh: tuple[str, ...] | None
    python: str


@dataclass(frozen=True, kw_only=True)
class ProbeHost:
    name: str  # As Probe.name.
    ssh: tuple[str, ...] | None  # None for this machine.
    login: bool = False
    timeout: float = 30
    gateways: tuple[Gateway, ...] = ()
    request: Request = Request()


@dataclass(frozen=True)
class HostSettings:
    """Every host's variables. Those of the connection are read only for a host that is probed."""

    ours: dict[str, Variables]
    ansible: dict[str, Variables]
    ours_for_all: Variables
    ansible_for_all: Variables

    def of(self, host: str) -> Variables:
        return self.ours.get(host, self.ours_for_all)

    def _ssh(self, host: str) -> tuple[str, ...] | None:
        if host in self.ansible:
            return ssh_command(host, self.ansible[host])
        return ssh_command(host, {k: v for k, v in self.ansible_for_all.items() if k not in _ONE_HOST_ONLY})

    def probe_host(self, name: str, host: str, timeout: float) -> ProbeHost:
        """`host` is the inventory's name for the machine, or its address if the inventory lacks it."""
        own, ssh = self.of(host), self._ssh(host)
        through, python = own.get("gateways", ()), own.get("gateway_python", "python3")
        commands = ((k.removeprefix(known.SITE_PROBE), v) for k, v in own.items() if k.startswith(known.SITE_PROBE))
        return ProbeHost(
            name=name,
            ssh=ssh,
            login=own.get("login", False),
            timeout=own.get("probe_timeout", timeout),
            gateways=tuple(
                Gateway(gateway, self._ssh(gateway), self.of(gateway).get("gateway_python") or python)
                for gateway in (through if ssh and host not in through else ())
            ),
            request=Request(own.get("mounts", ()), own.get("units", ()), tuple(sorted(commands))),
        )


NO_SETTINGS = HostSettings({}, {}, {}, {})
