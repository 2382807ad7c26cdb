"""How each kind of output begins, in PBS and Torque alike."""

OPENINGS = (
    rb"Job Id: \S+ *\n +Job_Name = ",
    rb"Queue: \S+ *\n +queue_type = ",
    rb"Server: \S+ *\n +server_state = ",
    rb"Resv ID: \S+ *\n *Reserve_Name = ",
    rb"[^\s=]++ *\n +(?:Mom|state) = ",
    rb"Job (?:id|ID) +Name +User ",
    rb"\S+: *\n +Req'd +Req'd",
    rb"vnode +state +njobs ",
    rb"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];",
    rb"Fairshare usage units are in|FairShare Information",
    rb"(?:ACTIVE JOBS|active jobs)-{5}",
    rb"(?<=\n\n|\n\}|\}\n)[\w.\[\]-]+ +(?:down|offline|state-unknown)\b(?! +(?:infinite|[\d:-]+) )",
    rb"(?:<\?xml[^>]*>\s*)?<Data><Node>",
    rb"(?:<\?xml[^>]*>\s*)?<Data><Job>",
    *(rb'\{\n\s+"timestamp":(?:.*\n){1,3}\s+"%s":' % part for part in (b"Jobs", b"nodes", b"Queue", b"Server")),
)
RECASED = (
    rb"(?m)^\d\d/\d\d/\d{4} [\d:.]+;(?:[a-z];|[A-Z];[^;]*;USER=)",  # A log's record of type e is not one of type E.
    rb"\A\S+ +(?:DOWN|OFFLINE|STATE-UNKNOWN)\b",
)
