"""One view of each host and job, from listings that come most trusted first. The listings are left as they were."""

from collections import defaultdict
from copy import copy

from msgspec.structs import replace

from hpcvitals.schedulers.gridengine.records import Host, Listing, Row

_QUEUE_WIDTH = 20  # At which the table of qhost -q cuts a queue's name.


def full_names(listings: list[Listing]) -> dict[str, str]:
    """Some outputs leave out a host's domain. For each short name that fits one host only, the full one."""
    names = {name for listing in listings for name in listing.hosts}
    names |= {host for listing in listings for row in listing.rows for _, host in row.places}
    longer = defaultdict(list)
    for name in names:
        if "." in name:
            longer[name.partition(".")[0]].append(name)
    return {short: found[0] for short, found in longer.items() if len(found) == 1}


def merge_hosts(listings: list[Listing], full: dict[str, str]) -> dict[str, Host]:
    hosts: dict[str, Host] = defaultdict(Host)
    for listing in listings:
        for name, seen in listing.hosts.items():
            host = hosts[full.get(name, name)]
            host.figures = seen.figures | host.figures
            host.consumables |= seen.consumables
            host.arch = host.arch or seen.arch
            host.silent = seen.silent if host.silent is None else host.silent
            # Both figures must be of one moment, and so of one output.
            if host.slot_limit is None and seen.slots_left is not None and seen.used is not None:
                host.slot_limit = seen.slots_left + seen.used
            known = [name for name in host.instances if name not in seen.instances]
            for queue, instance in seen.instances.items():
                if len(cut := queue.rstrip("+")) == _QUEUE_WIDTH and any(name.startswith(cut) for name in known):
                    continue
                first = host.instances.setdefault(queue, copy(instance))
                first.messages = first.messages or instance.messages
                first.max_time = first.max_time or instance.max_time
    return dict(hosts)


def _has_every_place(row: Row) -> bool:
    return not row.master_only and all(queue and host for queue, host in row.places)


def merge_rows(listings: list[Listing], full: dict[str, str]) -> list[Row]:
    rows: dict[str, Row] = {}
    waiting: set[tuple[str, str]] = set()
    for listing in listings:
        renamed = full and not full.keys().isdisjoint([host for row in listing.rows for _, host in row.places])
        for seen in listing.rows:
            if renamed:
                seen = replace(seen, places={(q, full.get(host, host)): n for (q, host), n in seen.places.items()})
            if (row := rows.get(key := seen.id)) is None:
                # Two listings can spell the same waiting tasks differently.
                if seen.places or (seen.number, seen.state) not in waiting:
                    rows[key] = seen
                    if not seen.places:
                        waiting.add((seen.number, seen.state))
                continue
            row = rows[key] = copy(row)
            if row.places and seen.places and not _has_every_place(row) and not seen.master_only:
                row.places, row.master_only = seen.places, False
            row.started = seen.started if listing.epochs and seen.started else row.started or seen.started
            row.submitted = row.submitted or seen.submitted
            row.user = row.user or seen.user
            row.project = row.project or seen.project
            row.request = row.request or seen.request
            row.cpu_time = seen.cpu_time if row.cpu_time is None else row.cpu_time
    return list(rows.values())
