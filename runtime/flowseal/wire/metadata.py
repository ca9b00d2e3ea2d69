"""The gRPC metadata that the broker and its clients agree on."""

CREDENTIAL = "authorization"
SESSION = "flowseal-session-bin"  # a name in UTF-8, beside a credential
PERSON = "flowseal-person-bin"  # on the admin socket: the one for whom the operator acts
ACCEPTED = ("flowseal-accepted", "1")  # an Exchange's first metadata, once it takes calls
ALL_ANSWERED = (
    "flowseal-all-answered",
    "1",
)  # its last, if any call without a result was not begun
