#!/usr/bin/python
# SPDX-License-Identifier: MIT
from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_info
short_description: Check the health of an HPC batch cluster
version_added: 0.1.0
author: The hpcvitals maintainers
description:
  - Runs C(hpcvitals run), and returns its status and findings, with a verdict on each host.
  - It only reads. It fails for bad input or a missing command, and never for what it finds.
requirements:
  - hpcvitals, on the host that the module runs on
attributes:
  check_mode:
    description: Gives the same verdicts in check mode, and writes nothing to O(out).
    support: full
  diff_mode:
    description: Changes nothing, so there is no difference to show.
    support: none
options:
  executable:
    description: The hpcvitals command, as a path or a name on E(PATH).
    type: path
    default: hpcvitals
  inventory:
    description:
      - An inventory file or folder.
      - With no inventory and no snapshot, hpcvitals finds the scheduler on this machine.
    type: path
  inventory_content:
    description: An inventory as C(ansible-inventory --list) prints it, in place of O(inventory).
    type: dict
  hosts:
    description:
      - Judge, probe and wait for only these hosts. Short and full names match. The default is every node.
      - RV(problems) still covers the whole cluster.
    type: list
    elements: str
  baseline:
    description: An earlier snapshot. What it already had is known, and fails nothing unless it got worse.
    type: path
  maintenance:
    description: A regular expression for this maintenance's drain reason or reservation.
    type: str
  wait:
    description: Try again until all is well, for at most this long, such as V(10m).
    type: str
  probe:
    description: Also look inside the nodes, over ssh.
    type: bool
    default: false
  fail_on:
    description: The least finding that keeps a host from passing. An unknown verdict always does.
    type: str
    choices: [warning, critical]
    default: warning
  select:
    description: Run only the checks whose ids match this expression, such as V(node and not load).
    type: str
  settings:
    description: Values for every subject, each under the key C(check.setting).
    type: dict
  checks:
    description: Folders or files of the site's own checks.
    type: list
    elements: path
  snapshots:
    description: Recorded zips or saved scheduler output to judge, in place of the live cluster.
    type: list
    elements: path
  at:
    description: The ISO time to take as now.
    type: str
  timezone:
    description: The zone of times that carry none.
    type: str
  out:
    description:
      - A folder to keep the reports and the snapshot in. Without it, no file is left behind.
      - O(inventory_content) is kept there too, with mode 0600, since the report's commands name it.
    type: path
"""

EXAMPLES = r"""
- name: Check the cluster that this host is the head of
  hpcvitals.health.cluster_info:
  register: health

- name: Stop unless it is healthy
  ansible.builtin.assert:
    that: health.status == 'ok'
    fail_msg: "{{ health.summary }}"

- name: Ask what the maintenance broke on two nodes
  hpcvitals.health.cluster_info:
    inventory: /etc/ansible/hosts
    hosts: [n01, n02]
    baseline: /root/before.zip
    maintenance: ^kernel update
    wait: 10m
    out: /root/after
  delegate_to: localhost
  run_once: true
  register: health
"""

RETURN = r"""
status:
  description: V(ok), V(warning), V(critical) or V(unknown), for O(hosts), their jobs and the cluster as a whole.
  returned: success
  type: str
summary:
  description: The run in one line.
  returned: success
  type: str
  sample: "WARNING: alpha: 1 warning; 9 of 10 nodes up"
findings:
  description: Each finding as in results.json, with its cluster, check, kind, subject, status and message.
  returned: success
  type: list
  elements: dict
problems:
  description: A sentence on each new critical in a service, a queue or the cluster, and on what could not be told.
  returned: success
  type: list
  elements: str
  sample: ["critical: batch: 2 of 7 nodes are down, over 25% [queue_degraded]"]
hosts:
  description: The verdict on each host, by name.
  returned: success
  type: dict
  contains:
    passed:
      description: The scheduler knows it, it was judged, and it has no new finding as bad as O(fail_on).
      type: bool
    status:
      description: V(ok), V(warning), V(critical) or V(unknown).
      type: str
    reasons:
      description: Why it did not pass.
      type: list
      elements: str
    findings:
      description: All its findings, with notices and those that are known or waived.
      type: list
      elements: dict
    nodes:
      description: The scheduler's names for it.
      type: list
      elements: str
    fit_to_resume:
      description: It is in this maintenance, it passed, and it can go back into service.
      type: bool
    held_back:
      description: Why it must stay out, if it is in this maintenance and not fit to resume.
      type: str
fit_to_resume:
  description:
    - For each cluster in this maintenance, C(nodes), the C(command) that resumes them, those C(not_probed)
      and C(not_rebooted), and why each of the others is C(held_back).
  returned: success
  type: list
  elements: dict
fixed:
  description: The baseline's findings that are gone.
  returned: success
  type: list
  elements: dict
sources:
  description: Each kind of data that was asked for, with C(ok) and C(error).
  returned: success
  type: list
  elements: dict
files:
  description: The path of each file that this run put in O(out), by its name.
  returned: success
  type: dict
  sample: {"report.html": "/root/after/report.html"}
"""

import json
import shutil
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.command import NoResults, Run, keep, run
from ..module_utils.hosts import Head, heads_of
from ..module_utils.verdicts import WORST_FIRST, by_host, cluster_problems

ARGUMENTS = {
    "executable": {"type": "path", "default": "hpcvitals"},
    "inventory": {"type": "path"},
    "inventory_content": {"type": "dict"},
    "hosts": {"type": "list", "elements": "str"},
    "baseline": {"type": "path"},
    "maintenance": {"type": "str"},
    "wait": {"type": "str"},
    "probe": {"type": "bool", "default": False},
    "fail_on": {"type": "str", "choices": ["warning", "critical"], "default": "warning"},
    "select": {"type": "str"},
    "settings": {"type": "dict"},
    "checks": {"type": "list", "elements": "path"},
    "snapshots": {"type": "list", "elements": "path"},
    "at": {"type": "str"},
    "timezone": {"type": "str"},
    "out": {"type": "path"},
}
HANDED_ON = (
    "inventory",
    "baseline",
    "maintenance",
    "wait",
    "probe",
    "select",
    "checks",
    "snapshots",
    "at",
    "timezone",
)
# A group holds more hosts than a command line, and some that the scheduler does not know.
BATCH = "hosts_to_validate"
AT_ONCE = {"wait": None, "probe": False}


class UnloggedModule(AnsibleModule):
    def log(self, msg: str, log_args: Any = None) -> None:
        """The arguments can hold a whole inventory, which does not belong in syslog."""


def _write_inventory(module: AnsibleModule, out: Path | None) -> str:
    file = Path(module.tmpdir, "inventory.json")
    file.touch(0o600)
    file.write_text(json.dumps({**module.params["inventory_content"], BATCH: {"hosts": module.params["hosts"] or []}}))
    return keep(file, out) if out else str(file)


def _judge(module: AnsibleModule, executable: str, options: dict[str, Any], heads: list[Head]) -> tuple[Run, Run]:
    """The run on the hosts, and the same data judged for the whole cluster: --limit leaves the queues out."""
    hosts = module.params["hosts"]
    if hosts is None or (heads and all(head.listed and head.listed.issubset(hosts) for head in heads)):
        whole = run(module, executable, options)
        return whole, whole
    try:
        limit = BATCH if module.params["inventory_content"] else ",".join(hosts)
        narrow = run(module, executable, {**options, "limit": limit})
    except NoResults:  # Perhaps only for a host that is no node, which must not spoil the others' verdicts.
        whole = run(module, executable, {**options, **AT_ONCE})
        known = [host for host, verdict in by_host(whole.results, hosts, heads, "warning").items() if verdict["nodes"]]
        if not known:
            return whole._replace(results={**whole.results, "fit_to_resume": []}), whole
        narrow = run(module, executable, {**options, "limit": ",".join(known)})
    recorded = options["snapshots"] or [str(narrow.folder / "snapshot.zip")]
    return narrow, run(module, executable, {**options, **AT_ONCE, "snapshots": recorded})


def _answer(module: AnsibleModule) -> dict[str, Any]:
    params = module.params
    executable = shutil.which(params["executable"])
    if not executable:
        raise NoResults(f"the command {params['executable']} was not found: install hpcvitals, or give its path")
    if params["hosts"] == []:
        raise NoResults("hosts is empty, so there is nothing to judge")
    if params["inventory_content"] is not None and not isinstance(params["inventory_content"].get("_meta"), dict):
        raise NoResults("inventory_content has no _meta, so it is not what `ansible-inventory --list` prints")
    out = Path(params["out"]).absolute() if params["out"] and not module.check_mode else None
    if out:
        out.mkdir(parents=True, exist_ok=True)

    options = {name: params[name] for name in HANDED_ON}
    options["settings"] = [f"{key}={value}" for key, value in (params["settings"] or {}).items()]
    options["fail-on"] = params["fail_on"]
    if params["inventory_content"]:
        options["inventory"] = _write_inventory(module, out)
    heads = heads_of(params["inventory_content"])
    narrow, whole = _judge(module, executable, options, heads)

    results = narrow.results
    queues = [] if whole is narrow else [f for f in whole.results["findings"] if f["kind"] == "queue"]
    findings = results["findings"] + [finding for finding in queues if finding not in results["findings"]]
    hosts = by_host(results, params["hosts"], heads, params["fail_on"])
    seen = {results["status"], *(each["status"] for each in (*queues, *hosts.values()))}
    status = next((status for status in WORST_FIRST if status in seen), "ok")
    return {
        "status": status,
        "summary": narrow.summary if status == results["status"] else f"{status.upper()} in all; {narrow.summary}",
        "findings": findings,
        "problems": cluster_problems({**results, "findings": findings}),
        "hosts": hosts,
        "fit_to_resume": results.get("fit_to_resume", []),
        "fixed": results.get("fixed", []),
        "sources": results["sources"],
        "files": {file.name: keep(file, out) for file in sorted(narrow.folder.iterdir())} if out else {},
    }


def main() -> None:
    module = UnloggedModule(
        argument_spec=ARGUMENTS,
        mutually_exclusive=[("inventory", "inventory_content")],
        supports_check_mode=True,
    )
    try:
        module.exit_json(changed=False, invocation={}, **_answer(module))
    except NoResults as error:
        module.fail_json(msg=str(error), invocation={})
    except OSError as error:
        module.fail_json(msg=f"{error.filename}: {error.strerror}", invocation={})


if __name__ == "__main__":
    main()
