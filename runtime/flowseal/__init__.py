"""Runs an AI agent's tools in Linux sandboxes behind an information-flow broker."""

import importlib

# Every flowseal process imports this file, so even `typing` is left out of it.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.frontends.client.asynchronous import AsyncClient
    from flowseal.frontends.client.blocking import Client
    from flowseal.frontends.client.privacy import (
        AccessRequest,
        Declassified,
        Ownership,
        Record,
        Release,
    )
    from flowseal.frontends.client.values import (
        Block,
        CallRefused,
        CallTimeout,
        Progress,
        Prompt,
        Resource,
        Tool,
        ToolResult,
    )
    from flowseal.messages.errors import (
        BrokerUnavailable,
        FlowsealError,
        SessionRevoked,
        UsageError,
    )

__all__ = [
    "AccessRequest",
    "AsyncClient",
    "Block",
    "BrokerUnavailable",
    "CallRefused",
    "CallTimeout",
    "Client",
    "Declassified",
    "FlowsealError",
    "Ownership",
    "Progress",
    "Prompt",
    "Record",
    "Release",
    "Resource",
    "SessionRevoked",
    "Tool",
    "ToolResult",
    "UsageError",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """Imports on first use, since gRPC is slow to load and unsafe in a process that forks."""
        if name in __all__:
            client = ("values", "privacy", "blocking", "asynchronous")
            for home in ("messages.errors", *(f"frontends.client.{module}" for module in client)):
                if found := getattr(importlib.import_module(f"flowseal.{home}"), name, None):
                    return found
        raise AttributeError(f"module 'flowseal' has no attribute {name!r}")
