"""From Ansible's connection variables to an ssh command."""

from typing import Any

from hpcvitals.errors import InputError
from hpcvitals.inventory import variables as known
from hpcvitals.inventory.tree import Variables

_SSH_CONNECTIONS = ("ssh", "smart", "paramiko", "paramiko_ssh")


def ssh_command(name: str, variables: Variables) -> tuple[str, ...] | None:
    """It ends with `--` and the address. None stands for this machine."""

    def get(*keys: str, reader: Any = known.word) -> Any:
        key = next((f"ansible_{key}" for key in keys if variables.get(f"ansible_{key}") is not None), None)
        return key and known.read_value(key, variables[key], reader, name)

    connection = (get("connection") or "ssh").removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")
    if connection == "local":
        return None
    if connection not in _SSH_CONNECTIONS:
        raise InputError(f"ansible_connection of {name} is {connection}, and must be ssh or local")
    command = [get("ssh_executable") or "ssh"]
    for key in ("ssh_args", "ssh_common_args", "ssh_extra_args"):
        command += get(key, reader=known.shell_words) or ()
    for flag, keys in (
        ("-p", ("ssh_port", "port")),
        ("-l", ("ssh_user", "user")),
        ("-i", ("ssh_private_key_file", "private_key_file")),
    ):
        if value := get(*keys):
            command += [flag, value]
    return (*command, "--", get("ssh_host", "host") or name)
