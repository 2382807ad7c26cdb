"""Telling what an output holds, from its content."""

import re
from collections import defaultdict

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.htcondor import daemons
from hpcvitals.schedulers.htcondor.ads import Ad, CutOff, from_json, from_long, without_banners
from hpcvitals.schedulers.htcondor.answers import read_document
from hpcvitals.schedulers.htcondor.document import MARK, SOURCES
from hpcvitals.schedulers.htcondor.jobs import COMPLETED, REMOVED, STATES, read_jobs
from hpcvitals.schedulers.htcondor.machines import read_machines
from hpcvitals.schedulers.htcondor.shares import read_shares, unnumbered
from hpcvitals.schedulers.interface import Damaged, Match, Reading, failure_of

_CAUSES = r"(?P<why>(?:\n[A-Z_]+:\d+:.*)*)"
_NO_SCHEDD = re.compile(r"(?m)^-- Failed to fetch ads from: (?P<address>\S+)(?: : (?P<name>\S+))?.*" + _CAUSES)
_NO_LOCAL_SCHEDD = re.compile(r"(?m)^Error: Can't find address (?:of|for) (?:local )?schedd(?: (?P<name>\S+))?")
_NO_COLLECTOR = re.compile(r"(?m)^Error: Couldn't contact the condor_collector on\s+(?P<name>\S+?)\.?\s")
_NO_ANSWER = re.compile(r"(?m)^Error: communication error" + _CAUSES)
_NO_NEGOTIATOR = re.compile(r"(?m)^condor_userprio: Can't locate negotiator.*")
_ERRORS = (_NO_SCHEDD, _NO_LOCAL_SCHEDD, _NO_COLLECTOR, _NO_ANSWER, _NO_NEGOTIATOR)

_ADS_BEGIN = re.compile(r'\s*(?:(?:\*\*\*|-- S).*\s*)?(?:[\[\]\s]*\{\s*"|\w+ = )')
_ATTRIBUTE = re.compile(r'(?m)^(\w+) = |"([A-Z]\w*)"\s*:')
_TYPES = {"job": "jobs", "machine": "nodes", "slot": "nodes", "startd": "startds", "scheduler": "statistics"}
_ENV = rb"(?:\w+_)?env(?:ironment)?"
_STRING = rb'"(?:[^"\\]++|\\.)*+'
_ENV_IN_JSON = re.compile(rb'(?is)("' + _ENV + rb'"\s*:\s*)' + _STRING + rb'(?:"|\\?\Z)')
_ENV_IN_LONG = re.compile(rb"(?im)^([ \t]*" + _ENV + rb" = )(?:" + _STRING + rb'";?\r?$|.*)')
_ENV_IN_XML = re.compile(rb'(?is)(<a n="' + _ENV + rb'">).*?(?=</a>|\Z)')  # Not read, but a wrapper may print it.


def scrub(data: bytes) -> bytes:
    if b"<a n=" in data:
        data = _ENV_IN_XML.sub(rb"\1", data)
    if b'":' in data:
        data = _ENV_IN_JSON.sub(rb'\1""', data)
    return _ENV_IN_LONG.sub(rb'\1""', data) if b" = " in data else data


def _kind(names: Ad | set[str]) -> str | None:
    """By its attributes, since a projection may leave MyType out."""
    if "jobstatus" in names and ("clusterid" in names or "globaljobid" in names):
        return "jobs"
    named = "machine" in names or ("name" in names and "activity" in names)
    if named and "state" in names and ("cpus" in names or "totalcpus" in names):
        return "nodes"
    if "machine" in names and "totalcpus" in names:
        return "startds"
    if "name" in names and "totaljobads" in names:
        return "statistics"
    if "accumulatedusage1" in names or ("name" in names and "accumulatedusage" in names):
        return "fairshare"
    return None


def _opening(text: str) -> set[str]:
    """The attribute names with which ads begin, if it holds ads."""
    text = _NO_SCHEDD.sub("", text[:200_000])
    return {(long or json).lower() for long, json in _ATTRIBUTE.findall(text)} if _ADS_BEGIN.match(text) else set()


def recognises(data: bytes) -> Match:
    text = data[:200_000].decode(errors="replace")
    failed = any(error.match(text.lstrip()) for error in _ERRORS)
    return Match.SURE if failed or MARK in data[:40] or _kind(_opening(text)) else Match.NO


def better_command(data: bytes) -> str | None:
    text = data[:2000].decode(errors="replace")
    if re.match(r"\s*-- (Schedd|Submitter): ", text) or _opening(text) & {"clusterid", "globaljobid"}:
        return "condor_q -allusers -global -json"
    if re.match(r"\s*Name +OpSys +Arch +State", text):
        return "condor_status -json"
    if re.match(r"\s*ID +OWNER +SUBMITTED +RUN_TIME +ST +COMPLETED", text):
        return "condor_history -json"
    return "condor_userprio -allusers -long" if text.startswith("Last Priority Update") else None


def _failures(text: str) -> list[Reading]:
    readings = []
    for found in _NO_SCHEDD.finditer(text):
        why = " ".join(found["why"].split())[:300] or "failed to fetch ads"
        readings.append(daemons.failure("jobs", daemons.schedd(found["name"] or found["address"]), why))
    for found in _NO_LOCAL_SCHEDD.finditer(text):
        readings.append(daemons.failure("jobs", daemons.schedd(found["name"] or "schedd"), "its address is not known"))
    collectors = [(found["name"], "it could not be contacted") for found in _NO_COLLECTOR.finditer(text)]
    collectors += [(None, " ".join(found[0].split()[1:])[:300]) for found in _NO_ANSWER.finditer(text)]
    for name, why in collectors:
        readings += [daemons.failure(source, daemons.collector(name), why) for source in ("nodes", "jobs")]
    return readings + [Reading("fairshare", "failed", found[0]) for found in _NO_NEGOTIATOR.finditer(text)]


def _read_kind(kind: str, ads: list[Ad], clock: Clock) -> Reading:
    if kind == "jobs":
        # Only a live queue stamps its ads with the time.
        known = [ad for ad in ads if not ad.problem and ad.whole("jobstatus") in STATES]
        ended = known and all(ad.whole("jobstatus") in (REMOVED, COMPLETED) and "servertime" not in ad for ad in known)
        return read_jobs(ads, "accounting" if ended else "jobs", clock)
    if kind == "statistics":
        return daemons.read_schedds(ads, clock)
    if kind == "fairshare":
        return read_shares([row for ad in ads for row in (unnumbered(ad) if "name1" in ad else [ad])])
    return read_machines(ads, clock)


def _read_ads(text: str, clock: Clock) -> list[Reading]:
    if not (opening := _kind(_opening(text))):
        return []
    text = without_banners(text)
    is_json = text.lstrip()[:1] in "[{"
    try:
        ads = from_json(text) if is_json else from_long(text)
    except CutOff:
        history = opening == "jobs" and "servertime" not in _opening(text) and "exitcode" in _opening(text)
        raise Damaged("is cut off", "accounting" if history else opening.replace("startds", "nodes")) from None
    kinds = defaultdict(list)
    for ad in ads:
        my_type = (ad.text("mytype") or "").lower()
        if my_type in ("", "accounting") or my_type in _TYPES:  # `condor_status -any` has other daemons too.
            if not (kind := _kind(ad)):
                kind, ad.problem = _TYPES.get(my_type, opening), ad.problem or "the ad lacks its name or its state"
            kinds[kind].append(ad)
    readings = [_read_kind(kind, own, clock) for kind, own in kinds.items()]
    for reading in readings:
        reading.trust += is_json
    return readings


def read(output: Output, clock: Clock) -> list[Reading]:
    if output.timeout is None and MARK in output.stdout[:40]:
        return read_document(output.stdout, clock)
    text, readings = output.stdout.decode(errors="replace"), []
    if output.started and output.timeout is None:
        # condor_q can exit 0 with a schedd missing, and say so only on stderr.
        readings = _failures(output.stderr.decode(errors="replace")) + _failures(text[:5000])
        if "-- Failed to fetch" in text:
            readings += _failures("\n".join(found[0] for found in _NO_SCHEDD.finditer(text, 5000)))
            text = _NO_SCHEDD.sub("", text)
        if readings or not failure_of(output):
            readings += _read_ads(text, clock)
    if readings:
        return readings
    if not output.source:
        raise Damaged("holds no ads that can be read", "jobs")
    problem = failure_of(output) or f"{output.label} printed no ads"
    return [Reading(source, "failed", problem) for source in SOURCES]
