"""The JSON document that `survey` prints, and the attributes that it asks for."""

from typing import Literal

from msgspec import Raw, Struct

MARK = b'"htcondor_survey"'
SOURCES = ("services", "nodes", "jobs", "statistics", "accounting", "fairshare")
MOST_HISTORY = 10_000  # A schedd's own default limit.

Kind = Literal["schedds", "nodes", "fairshare", "jobs", "accounting"]


class Part(Struct, kw_only=True, omit_defaults=True):
    """One question to one collector or schedd, and its fate."""

    kind: Kind
    daemon: str
    error: str | None = None
    asked: bool = True  # False if the failure was on our side, which says nothing of the daemon.
    ads: Raw = Raw(b"[]")
    flocks: bool = False
    excluded: int = 0  # How many schedds were left out of `ads`.


class Document(Struct):
    htcondor_survey: int  # The version of this layout.
    parts: list[Part]


_JOB = (
    "GlobalJobId ClusterId ProcId JobStatus JobUniverse JobBatchName Cmd Owner User AcctGroup ProjectName "
    "RequestCpus RequestMemory RequestDisk RequestGPUs Requirements RequireGPUs ConcurrencyLimits FlockTo "
    "DeferralTime MinHosts HoldReason HoldReasonCode RemoveReason RemoteHost RemoteHosts LastRemoteHost QDate "
    "EnteredCurrentStatus JobCurrentStartDate CompletionDate ServerTime AllowedJobDuration NumJobStarts "
    "CumulativeSuspensionTime LastSuspensionTime LastRemoteWallClockTime RemoteUserCpu RemoteSysCpu "
    "ResidentSetSize_RAW MemoryUsage ExitCode ExitSignal ExitBySignal LastJobStatus RemoteWallClockTime ImageSize_RAW "
    "MemoryProvisioned InteractiveJob NiceUser NumJobCompletions NumHolds NumShadowExceptions NumVacates "
    "LastVacateTime LastHoldReason LastHoldReasonCode"
)
_SLOT = (
    "Name Machine State Activity SlotType PartitionableSlot DynamicSlot BackfillSlot SlotID Start Absent Offline "
    "Draining DrainReason LastDrainStartTime Cpus Memory GPUs TotalSlotCpus TotalSlotMemory TotalSlotGPUs "
    "TotalCpus TotalMemory TotalGPUs MachineResources TotalLoadAvg GlobalJobId GPUs_DeviceName CUDADeviceName "
    "Microarch Arch UtsnameRelease CondorVersion MyCurrentTime EnteredCurrentActivity NumDynamicSlotsTime "
    "DetectedCpus"
)
_SCHEDD = (
    "Name Machine MyAddress CondorVersion MyCurrentTime RecentDaemonCoreDutyCycle TotalJobAds TotalFlockedJobs "
    "EffectiveFlockList"
)
_SHARE = "Name IsAccountingGroup AccountingGroup WeightedAccumulatedUsage AccumulatedUsage"
PROJECTIONS: dict[Kind, list[str]] = {
    "jobs": _JOB.split(),
    "accounting": _JOB.replace(" Requirements ", " ").split(),
    "nodes": _SLOT.split(),
    "schedds": _SCHEDD.split(),
    "fairshare": _SHARE.split(),
}
UNEVALUATED = ("requirements", "start", "requiregpus")  # These mean nothing without the other side of a match.
