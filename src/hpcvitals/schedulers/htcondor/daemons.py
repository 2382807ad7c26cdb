"""What the schedds advertise about themselves, and failures to reach a daemon."""

import re

from hpcvitals.model import Service
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.htcondor.ads import Ad, each
from hpcvitals.schedulers.interface import Reading

COLLECTOR = "collector"
# Beginnings of the keys in `facts`.
NODES_AT, COLLECTORS_OF, FLOCKS = "nodes at ", "collectors of ", "flocks "

_REFUSAL = re.compile(r"AUTHENTICATE|DENIED|not authorized|fail\w* to authenticate", re.IGNORECASE)


def version_of(condor_version: str | None) -> str | None:
    found = re.search(r"\d+\.\d+\.\d+", (condor_version or "")[:200])
    return found[0] if found else None


def hosts_in(collectors: str | None) -> list[str]:
    """Short names without ports, since each daemon's configuration spells them its own way."""
    return [re.split("[.:?]", word)[0].lower() for word in re.findall(r"[^,\s]+", collectors or "")]


def collector(address: str | None) -> Service:
    """Its name sets it apart from a schedd on the same host."""
    return Service(name=f"{COLLECTOR}@{address}" if address else COLLECTOR, role="collector", responding=True)


def schedd(name: str) -> Service:
    return Service(name=name, role="schedd", responding=True)


def failure(source: str, service: Service, problem: str, asked: bool = True) -> Reading:
    """A daemon that refuses us, or that we never asked, is not known to be down."""
    down = asked and not _REFUSAL.search(problem)
    judged = Service(name=service.name, role=service.role, responding=False if down else None, problem=problem)
    return Reading(source, "failed", f"{service.name}: {problem}", service.name if down else None, services=[judged])


def read_schedds(ads: list[Ad], clock: Clock) -> Reading:
    reading = Reading("statistics")

    def advertised(ad: Ad) -> Service:
        if not (name := ad.text("name")):
            raise ValueError("the ad names no schedd")
        clock.past(ad.whole("mycurrenttime"))
        reading.facts[COLLECTORS_OF + name] = " ".join(hosts_in(ad.text("collectorhost")))
        if ad.whole("totalflockedjobs") or ad.text("effectiveflocklist"):
            reading.facts[FLOCKS + name] = "yes"
        if version := version_of(ad.text("condorversion")):
            reading.facts.setdefault("version", version)
        duty_cycle = ad.number("recentdaemoncoredutycycle")
        return Service(name=name, role="schedd", job_count=ad.whole("totaljobads"), duty_cycle=duty_cycle)

    reading.services = list(each(ads, advertised, reading.unreadable))
    return reading
