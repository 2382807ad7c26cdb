"""A program that asks the collectors, then every schedd, and prints one document with each part's fate."""

import json
import os
import re
import sys
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import msgspec

from hpcvitals.schedulers.htcondor.attributes import PROJECTIONS, UNEVALUATED
from hpcvitals.schedulers.htcondor.children import Children, Task
from hpcvitals.schedulers.htcondor.document import MOST_HISTORY, Document, Kind, Part
from hpcvitals.schedulers.htcondor.expressions import NO_BINDINGS, is_expression, plain

_DAY = 86400
_ABSENT_TOO = "Absent =?= true || Absent =!= true"  # A collector hides absent machines unless the query names them.


class Request(msgspec.Struct):
    collectors: list[str]
    excluded: list[str]
    params: dict[str, str]
    sources: list[str]
    window: float
    deadline: float


def _value(ad: Any, name: str) -> object:
    try:
        return f"/Expr({ad.lookup(name)})/" if name in UNEVALUATED else plain(ad.eval(name))
    except Exception:  # Its owner wrote it, and it may hold anything.
        return None


def _evaluated(ad: Any, names: set[str]) -> dict[str, object]:
    """Only `names`: a projection also brings whatever its expressions refer to, even the environment."""
    try:
        values = {name.lower(): value for name, value in json.loads(ad.printJson(), strict=False).items()}
    except ValueError:  # Some string is not UTF-8.
        values = {name: _value(ad, name) for name in sorted(names)}
        return {name: value for name, value in values.items() if value is not None}
    return {
        name: _value(ad, name) if is_expression(value) and name not in UNEVALUATED else value
        for name, value in values.items()
        if name in names
    }


def _store(part: Part, ads: list[Any]) -> None:
    names = set(PROJECTIONS[part.kind])
    part.ads = msgspec.Raw(json.dumps([_evaluated(ad, names) for ad in ads], separators=(",", ":")).encode())


def _ask_collector(part: Part) -> None:
    import htcondor2

    types = htcondor2.AdType
    ad_type = {"schedds": types.Schedd, "nodes": types.Startd, "fairshare": types.Accounting}[part.kind]
    constraint = _ABSENT_TOO if part.kind == "nodes" else "true"
    _store(part, htcondor2.Collector(part.daemon).query(ad_type, constraint, list(PROJECTIONS[part.kind])))


def _ask_schedd(advertised: dict[str, Any], window: float, part: Part) -> None:
    import classad2
    import htcondor2

    location = classad2.ClassAd({"MyType": "Scheduler", "Name": part.daemon})
    location["MyAddress"], location["CondorVersion"] = advertised["myaddress"], advertised["condorversion"]
    schedd, projection = htcondor2.Schedd(location), list(PROJECTIONS[part.kind])
    if part.kind == "jobs":
        _store(part, schedd.query("true", projection))
        with suppress(htcondor2.HTCondorException, KeyError):
            part.flocks = bool(str(htcondor2.RemoteParam(location)["FLOCK_TO"]).strip())
    else:
        # A job enters the history when it leaves the queue, so the order is only roughly that of ending.
        start = int(time.time() - window)
        recent, too_old = f"EnteredCurrentStatus >= {start}", f"EnteredCurrentStatus < {start - _DAY}"
        _store(part, schedd.history(recent, projection, MOST_HISTORY, too_old))


def is_excluded(name: str, patterns: list[str]) -> bool:
    names = (name.lower(), name.lower().partition(".")[0])
    return any(fnmatchcase(candidate, pattern.lower()) for pattern in patterns for candidate in names)


def _survey(request: Request, collectors: list[str]) -> list[Part]:
    children, parts = Children(), []
    schedds: dict[str, dict[str, Any]] = {}

    def ask_schedd(kind: Kind, name: str) -> None:
        children.add(Task(kind, name, partial(_ask_schedd, schedds[name], request.window), request.deadline))

    # A schedd that is found late must still have time to answer.
    found_by = request.deadline - (request.deadline - time.time()) / 3
    for collector in collectors:
        children.add(Task("schedds", collector, _ask_collector, found_by))
        for kind in ("nodes", "fairshare"):
            if kind in request.sources:
                children.add(Task(kind, collector, _ask_collector, request.deadline))
    for part in children.parts():
        parts.append(part)
        if part.kind == "schedds":
            listed = json.loads(bytes(part.ads))
            ads = [ad for ad in listed if not is_excluded(str(ad.get("name")), request.excluded)]
            part.ads, part.excluded = msgspec.Raw(json.dumps(ads).encode()), len(listed) - len(ads)
            for ad in ads:
                if schedds.setdefault(name := str(ad.get("name")), ad) is not ad:
                    continue
                if "jobs" in request.sources:
                    ask_schedd("jobs", name)
                if "accounting" in request.sources:
                    ask_schedd("accounting", name)
    return sorted(parts, key=lambda part: (part.kind, part.daemon))


def main() -> None:
    request = msgspec.json.decode(sys.argv[1], type=Request)
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the bindings print must not spoil the document.
    try:
        import htcondor2
    except ImportError as error:
        sys.exit(f"{NO_BINDINGS} ({error})")
    for name, value in request.params.items():
        htcondor2.param[name] = value
    collectors = request.collectors or re.findall(r"[^,\s]+", str(htcondor2.param.get("COLLECTOR_HOST") or ""))
    if not collectors:
        sys.exit("this machine's HTCondor configuration names no collector; set hpcvitals_collectors")
    with out:
        out.write(msgspec.json.encode(Document(1, _survey(request, list(dict.fromkeys(collectors))))))


if __name__ == "__main__":
    main()
