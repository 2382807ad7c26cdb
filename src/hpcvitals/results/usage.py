"""Who used the cluster, and how well."""

from msgspec import Struct


class UsageView(Struct, kw_only=True):
    pass
