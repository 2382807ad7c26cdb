"""Each host's variables, by Ansible's precedence."""

import graphlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcvitals.errors import InputError
from hpcvitals.files import read_text
from hpcvitals.inventory.ini_format import read_ini
from hpcvitals.inventory.tree import Tree, Variables
from hpcvitals.inventory.variables import PREFIX

_YAML_SUFFIXES = (".yml", ".yaml", ".json")
_NOT_INVENTORY = re.compile(
    r"\..*|(host_vars|group_vars|vars_plugins)|.*(~|\.(pyc|pyo|swp|bak|rpm|md|txt|rst|orig|cfg|retry))"
)
# A document that opens with `---`, `{` or `name:` is not INI, whatever the file is called.
_OPENS_AS_YAML = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*(?:---|\{|[^\s\[;#]+:(?:\s|$))")


@dataclass(frozen=True)
class Hosts:
    variables: dict[str, Variables]
    groups: dict[str, list[str]]  # With the hosts of their children.
    shared: Variables  # Those of the group `all`, which count even where there is no host.


def _read_source(path: Path, tree: Tree) -> None:
    if path.is_dir():
        for entry in sorted(path.iterdir()):
            if not _NOT_INVENTORY.fullmatch(entry.name):
                _read_source(entry, tree)
        return
    text = read_text(path)
    if text.startswith("$ANSIBLE_VAULT") or (text.startswith("#!") and path.stat().st_mode & 0o111):
        raise InputError(f"{path} is a script or a vault: give the output of `ansible-inventory --list`")
    if path.suffix in _YAML_SUFFIXES or _OPENS_AS_YAML.match(text):
        from hpcvitals.inventory.yaml_format import load_document, read_document  # yaml is slow to import.

        read_document(load_document(text, str(path)), tree, str(path))
    else:
        read_ini(text, tree, str(path))


def _variable_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        wanted = entry.suffix == "" or (entry.suffix in _YAML_SUFFIXES and not entry.is_dir())
        if wanted and not entry.name.startswith(".") and not entry.name.endswith("~"):
            yield from _variable_files(entry)


def _refuse_if_ours(misnamed: Path, name: str) -> None:
    if any(PREFIX in read_text(file) for file in _variable_files(misnamed)):
        proper = name if misnamed.is_dir() else f"{name}.yml"
        raise InputError(f"{misnamed} has {PREFIX} variables, and would be ignored: name it {proper}")


def _variables_in(folder: Path, names: list[str]) -> dict[str, Variables]:
    present = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
    found: dict[str, Variables] = defaultdict(dict)
    alike = {re.sub(r"(\.ya?ml|\.json)?(\.txt)?$", "", entry.lower(), count=1): entry for entry in present}
    taken = {name + end for name in names for end in ("", *_YAML_SUFFIXES)} if present else set()
    for name in names:
        first = next((name + end for end in ("", *_YAML_SUFFIXES) if name + end in present), None)
        if not first and (slip := alike.get(name.lower())) and slip not in taken:
            _refuse_if_ours(folder / slip, name)
        for file in _variable_files(folder / first) if first else ():
            if not (text := read_text(file)).startswith("$ANSIBLE_VAULT"):
                from hpcvitals.inventory.yaml_format import as_mapping, load_document

                found[name].update(as_mapping(load_document(text, str(file)), str(file)))
    return found


def _lineages(tree: Tree, label: Path) -> tuple[dict[str, set[str]], dict[str, int]]:
    """For each group: itself with all its ancestors, and its greatest distance from `all`."""
    parents = {name: set() if name == "all" else {"all"} for name in tree.groups}
    for name, group in tree.groups.items():
        for child in group.children:
            parents[child].add(name)
    lineage: dict[str, set[str]] = {}
    depth: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(parents).static_order():
            lineage[name] = {name}.union(*(lineage[parent] for parent in parents[name]))
            depth[name] = max((depth[parent] + 1 for parent in parents[name]), default=0)
    except graphlib.CycleError as error:
        raise InputError(f"{label}: the group {error.args[1][0]} contains itself") from error
    return lineage, depth


def _priority(name: str, tree: Tree) -> int:
    try:
        return int(tree.groups[name].variables.pop("ansible_group_priority", 1))
    except (TypeError, ValueError) as error:
        raise InputError(f"ansible_group_priority of {name} must be a whole number") from error


def read_hosts(path: Path) -> Hosts:
    if not path.exists():
        raise InputError(f"the inventory {path} does not exist")
    tree = Tree()
    _read_source(path, tree)
    folder = path if path.is_dir() else path.parent
    group_files = _variables_in(folder / "group_vars", list(tree.groups))
    host_files = _variables_in(folder / "host_vars", list(tree.hosts))
    lineage, depth = _lineages(tree, path)
    rank = {name: (depth[name], _priority(name, tree), name) for name in tree.groups}

    memberships: dict[str, set[str]] = defaultdict(set)
    for name, group in tree.groups.items():
        if name not in ("all", "ungrouped"):
            for host in group.hosts:
                memberships[host] |= lineage[name]

    def inherited(groups: frozenset[str]) -> Variables:
        ordered = sorted(groups, key=rank.__getitem__)
        layers = [tree.groups[name].variables for name in ordered] + [group_files[name] for name in ordered]
        return {key: value for layer in layers for key, value in layer.items()}

    hosts = Hosts({}, {name: [] for name in tree.groups}, inherited(frozenset({"all"})))
    from_groups: dict[frozenset[str], Variables] = {}
    for host, own in tree.hosts.items():
        groups = frozenset(memberships.get(host) or lineage["ungrouped"])
        if groups not in from_groups:
            from_groups[groups] = inherited(groups)
        hosts.variables[host] = from_groups[groups] | own | host_files.get(host, {})
        for name in groups:
            hosts.groups[name].append(host)
    if not tree.hosts and not hosts.shared:
        raise InputError(f"the inventory {path} is empty")
    return hosts
