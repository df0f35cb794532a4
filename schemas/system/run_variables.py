"""A run's variables as they are now. A restored process still has its first run's environment."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

# In a run that may be suspended, this variable names a JSON file of the run's own variables.
RUN_FILE_VARIABLE = "TENURE_RUN_FILE"
RUN_FILE = Path("/run/tenure-run/variables.json")
SECRETS_VARIABLE = "TENURE_SECRETS"  # the names of the run's secrets, with commas
GIVEN_VARIABLE = "TENURE_GIVEN"  # For a container, the names that --env set, with commas.


def current_variables() -> dict[str, str]:
    """The environment, with the values of the current run on top."""
    try:
        return os.environ | dict(json.loads(Path(os.environ[RUN_FILE_VARIABLE]).read_bytes()))
    except (KeyError, OSError, ValueError):
        return dict(os.environ)


def secrets_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of a run's variables that are its secrets."""
    names = variables.get(SECRETS_VARIABLE, "").split(",")
    return {name: variables[name] for name in names if name in variables}
