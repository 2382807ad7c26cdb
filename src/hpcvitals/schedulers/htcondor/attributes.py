"""The attributes that are read from each kind of ad. Names are in lower case, since ClassAds ignore case."""

from collections.abc import Container
from typing import Annotated, Any

from msgspec import Meta, Struct

LIMIT = 2**63 - 1
_Integer = Annotated[int, Meta(ge=-LIMIT, le=LIMIT)]
Whole = _Integer | None
Number = _Integer | Annotated[float, Meta(ge=-LIMIT, le=LIMIT)] | None
Text = str | None
Flag = bool | None


class JobAd(Struct, gc=False):
    globaljobid: Text = None
    clusterid: Whole = None
    procid: Whole = None
    jobstatus: Whole = None
    lastjobstatus: Whole = None
    jobuniverse: Whole = None
    jobbatchname: Text = None
    cmd: Text = None
    owner: Text = None
    user: Text = None
    acctgroup: Text = None
    projectname: Text = None
    interactivejob: Flag = None
    niceuser: Flag = None

    requestcpus: Number = None
    requestmemory: Number = None
    requestdisk: Number = None
    requestgpus: Number = None
    memoryprovisioned: Number = None
    requirements: Any = None
    requiregpus: Any = None
    concurrencylimits: Text = None
    flockto: Text = None
    minhosts: Whole = None
    allowedjobduration: Number = None

    holdreason: Text = None
    holdreasoncode: Whole = None
    lastholdreason: Text = None
    lastholdreasoncode: Whole = None
    removereason: Text = None
    remotehost: Text = None
    remotehosts: Text = None
    lastremotehost: Text = None

    qdate: Whole = None
    deferraltime: Whole = None
    enteredcurrentstatus: Whole = None
    jobcurrentstartdate: Whole = None
    lastsuspensiontime: Whole = None
    lastvacatetime: Whole = None
    completiondate: Whole = None
    servertime: Whole = None

    numjobstarts: Whole = None
    numjobcompletions: Whole = None
    numholds: Whole = None
    numshadowexceptions: Whole = None
    numvacates: Whole = None

    cumulativesuspensiontime: Number = None
    remotewallclocktime: Number = None
    lastremotewallclocktime: Number = None
    remoteusercpu: Number = None
    remotesyscpu: Number = None
    residentsetsize_raw: Number = None
    imagesize_raw: Number = None
    memoryusage: Number = None
    exitcode: Whole = None
    exitsignal: Whole = None
    exitbysignal: Flag = None


class SlotAd(Struct, gc=False):
    """Also the one ad that a newer startd has for itself, which has no state."""

    name: Text = None
    machine: Text = None
    state: Text = None
    activity: Text = None
    slottype: Text = None
    slotid: Whole = None
    partitionableslot: Flag = None
    dynamicslot: Flag = None
    backfillslot: Flag = None
    globaljobid: Text = None

    start: Any = None
    absent: Flag = None
    offline: Flag = None
    draining: Flag = None
    drainreason: Text = None

    cpus: Number = None
    memory: Number = None
    gpus: Number = None
    totalslotcpus: Number = None
    totalslotmemory: Number = None
    totalslotgpus: Number = None
    totalcpus: Number = None
    totalmemory: Number = None
    totalgpus: Number = None
    totalinusecpus: Number = None
    totalinusememory: Number = None
    totalinusegpus: Number = None
    detectedcpus: Number = None
    machineresources: Text = None
    totalloadavg: Number = None

    gpus_devicename: Text = None
    cudadevicename: Text = None
    microarch: Text = None
    arch: Text = None
    utsnamerelease: Text = None
    condorversion: Text = None
    collector_host_string: Text = None

    mycurrenttime: Whole = None
    lastdrainstarttime: Whole = None
    enteredcurrentactivity: Whole = None
    numdynamicslotstime: Whole = None


_SCHEDD = (
    "name machine myaddress condorversion mycurrenttime recentdaemoncoredutycycle totaljobads totalflockedjobs "
    "effectiveflocklist"
)
_SHARE = "name isaccountinggroup accountinggroup weightedaccumulatedusage accumulatedusage"
# By the kinds of part in a live survey.
PROJECTIONS = {
    "jobs": JobAd.__struct_fields__,
    "accounting": tuple(name for name in JobAd.__struct_fields__ if name != "requirements"),
    "nodes": tuple(name for name in SlotAd.__struct_fields__ if name != "collector_host_string"),
    "schedds": tuple(_SCHEDD.split()),
    "fairshare": tuple(_SHARE.split()),
}
SAVED_ONLY = ("collectorhost", "collector_host_string")  # A live survey knows which collector it asked.
UNEVALUATED = ("requirements", "start", "requiregpus")  # These mean nothing without the other side of a match.


def kind_of(names: Container[str]) -> str | None:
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
