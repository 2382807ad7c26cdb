"""An Ansible inventory, read without Ansible, as typed settings."""

from hpcvitals.inventory.hosts import read_hosts
from hpcvitals.inventory.site import Head, Plan, Site, read_site

__all__ = ["Head", "Plan", "Site", "read_hosts", "read_site"]
