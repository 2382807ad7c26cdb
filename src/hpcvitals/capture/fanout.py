"""Running a script on many hosts at once with ClusterShell, from here or through gateways."""

import resource
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from hpcvitals.capture.gateways import ThroughGateways
from hpcvitals.capture.recording import ProbeOutput
from hpcvitals.capture.route import Direct, Visit
from hpcvitals.inventory.probing import Gateway, ProbeHost


def _affordable(fanout: int) -> int:
    """Each connection holds three pipes open."""
    most, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return fanout if most == resource.RLIM_INFINITY else max(1, min(fanout, (most - 64) // 4))


def fan_out(
    scripts: Mapping[ProbeHost, str], fanout: int, ended: Callable[[str], None] = lambda name: None
) -> list[ProbeOutput]:
    """Gives each host's output in the order of `scripts`, with times on this machine's clock."""
    visits = [Visit(host, script, ended) for host, script in scripts.items()]
    by_gateways: dict[tuple[Gateway, ...], list[Visit]] = defaultdict(list)
    for visit in visits:
        by_gateways[visit.host.gateways].append(visit)
    cancelled = threading.Event()
    routes = [
        ThroughGateways(own, fanout, cancelled) if gateways else Direct(own, _affordable(fanout), cancelled)
        for gateways, own in by_gateways.items()
    ]
    # A ClusterShell task belongs to one thread, and a route that fails must not end the others.
    with ThreadPoolExecutor(max(1, len(routes))) as pool:
        try:
            for future in [pool.submit(route.run) for route in routes]:
                future.result()
        finally:
            cancelled.set()
    return [visit.output() for visit in visits]
