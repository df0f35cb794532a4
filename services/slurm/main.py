"""Loads the one command that was asked for, and turns its errors into messages."""

import os
import signal
import sys

from tenure.schemas.errors import TenureError
from tenure.services.client.loading import load_command
from tenure.services.slurm.messages import print_error, set_command
from tenure.services.slurm.options import HelpRequested

COMMANDS = (
    *("sbatch", "srun", "salloc", "scancel", "scontrol"),
    *("squeue", "sinfo", "sacct", "sacctmgr", "sshare", "sprio", "sstat", "seff"),
)


def main(name: str, words: list[str]) -> int:
    set_command(name)
    try:
        code: int | None = load_command(f"tenure.services.slurm.commands.{name}").run(words)
        sys.stdout.flush()
    except HelpRequested as text:
        print(text)
        return 0
    except TenureError as error:
        print_error(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes again as it exits.
        return 128 + signal.SIGPIPE
    except UnicodeEncodeError as error:
        print_error(f"{error.object[:60]!a} is not {error.encoding} text. Write it in UTF-8.")
        return 1
    except OSError as error:
        print_error(f"{error.filename or 'the current folder or the output'}: {error.strerror}.")
        return 1
    return code or 0
