"""The server's and the queues' attributes, from `qstat -B -f` and `qstat -Q -f`."""

from hpcvitals.model import Queue
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.pbs_family import values
from hpcvitals.schedulers.pbs_family.history import limit_facts
from hpcvitals.schedulers.pbs_family.records import Record, each, qstat_records

# With a queue's name, the keys of facts about which nodes it uses.
PROPERTIES_OF, HOSTS_OF = "properties of ", "hosts of "
_KEPT = ("pbs_version", "scheduling", "total_jobs", "query_other_jobs", "managers", "operators")


def read_server(text: str) -> Reading:
    reading = Reading("config")
    for record in list(qstat_records(text, "Server", "config"))[:1]:
        reading.facts = {key: record.attributes[key] for key in _KEPT if key in record.attributes}
        reading.facts |= {"server": record.name} | limit_facts(None, record.attributes)
    return reading


def read_queues(text: str) -> Reading:
    reading = Reading("queues")

    def queue_of(record: Record) -> Queue:
        said = record.attributes
        # Neither is printed until it is set, and both are off by default.
        shut = [
            word for key, word in (("enabled", "disabled"), ("started", "stopped")) if not values.flag(said.get(key))
        ]
        reading.facts |= limit_facts(record.name, said)
        if said["queue_type"].lower().startswith("e"):
            reading.facts[PROPERTIES_OF + record.name] = said.get("resources_default.neednodes", "")
            # With the list not in force for submission, Maui and Moab take it for the queue's nodes.
            if not values.flag(said.get("acl_host_enable")):
                reading.facts[HOSTS_OF + record.name] = said.get("acl_hosts", "")
        return Queue(
            name=record.name,
            open=not shut,
            state=" and ".join(shut) or "enabled and started",
            min_nodes=values.number(said.get("resources_min.nodect")),
            max_nodes=values.number(said.get("resources_max.nodect")),
            max_time=values.duration(said.get("resources_max.walltime")),
        )

    reading.queues = each(qstat_records(text, "Queue", "queues"), queue_of, reading.unreadable)
    return reading
