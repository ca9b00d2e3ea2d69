"""The options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

PolicyOption = Annotated[
    Path | None,
    typer.Option(
        "--policy", metavar="FILE", help="Default: $FLOWSEAL_POLICY, else in ~/.config/flowseal."
    ),
]
StateOption = Annotated[
    Path | None,
    typer.Option(
        "--state", metavar="FOLDER", help="Default: $FLOWSEAL_STATE, else ~/.local/state/flowseal."
    ),
]
SessionOption = Annotated[str, typer.Option("--session", metavar="NAME", help="Session to use.")]
PersonOption = Annotated[
    str | None, typer.Option("--person", metavar="ADDRESS", help="Act for one who signs in.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
LocalTrialOption = Annotated[
    bool,
    typer.Option(
        "--local-trial",
        envvar="FLOWSEAL_LOCAL_TRIAL",
        help="When servers are tried at the end, let them contact no other machine.",
    ),
]
