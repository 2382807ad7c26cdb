"""One view of each host and job, from listings that come most trusted first. The listings are left as they were."""

from collections import defaultdict
from copy import copy

from hpcvitals.schedulers.gridengine.records import Host, Listing, Row


def full_names(listings: list[Listing]) -> dict[str, str]:
    """Some outputs leave out a host's domain. For each short name that fits one host only, the full one."""
    names = {name for listing in listings for name in listing.hosts}
    names.update(host for listing in listings for row in listing.rows for _, host in row.places)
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
            for queue, instance in seen.instances.items():
                first = host.instances.setdefault(queue, copy(instance))
                first.messages = first.messages or instance.messages
                first.max_time = first.max_time or instance.max_time
    return dict(hosts)


def merge_rows(listings: list[Listing], full: dict[str, str]) -> list[Row]:
    rows: dict[str, Row] = {}
    waiting: set[tuple[str, str]] = set()
    for listing in listings:
        for seen in listing.rows:
            places = {(queue, full.get(host, host)): slots for (queue, host), slots in seen.places.items()}
            if (row := rows.get(seen.id)) is None:
                # Two listings can spell the same waiting tasks differently.
                if places or (seen.number, seen.state) not in waiting:
                    row = rows[seen.id] = copy(seen)
                    row.places = places
                    if not places:
                        waiting.add((seen.number, seen.state))
                continue
            if row.master_only and row.places and places and not seen.master_only:
                row.places, row.master_only = places, False
            row.started = seen.started if listing.epochs and seen.started else row.started or seen.started
            row.submitted = row.submitted or seen.submitted
            row.project = row.project or seen.project
            row.request = row.request or seen.request
            row.cpu_time = seen.cpu_time if row.cpu_time is None else row.cpu_time
    return list(rows.values())
