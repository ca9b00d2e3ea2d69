"""The errors that reach a person. Each says what went wrong and how to put it right."""

ONLY_THE_OPERATOR = (
    "Only the operator can do this, on the broker's own machine and with FLOWSEAL_URL unset."
)


class FlowsealError(Exception):
    """A failure that is reported as a message, never as a traceback."""

    exit_code = 1


class UsageError(FlowsealError):
    """The request, the policy or an input file is wrong."""

    exit_code = 2


class PolicyRefused(UsageError):
    """The policy file was edited and cannot be applied, so the broker takes no new client."""


class BrokerUnavailable(FlowsealError):
    """No broker answers for this state folder."""

    exit_code = 3


class SessionRevoked(FlowsealError):
    """The token is unknown, or its session was reset."""


class TooMany(FlowsealError):
    """A limit on a rate or a number was reached, so the request was not begun."""


class SandboxError(FlowsealError):
    """A sandbox could not be started."""
