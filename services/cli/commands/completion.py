"""`tenure completion`: a script that the shell keeps, so that pressing Tab starts no Python."""

from argparse import ArgumentParser, Namespace
from importlib import import_module

from tenure.services.cli.main import COMMANDS

_PATHS = frozenset({"FILE", "DIR", "PATH", "COMMAND"})


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Save it as ~/.local/share/bash-completion/completions/tenure, "
        "or for zsh as _tenure in a folder of $fpath."
    )
    parser.add_argument("shell", choices=("bash", "zsh"))


def run(args: Namespace) -> None:
    import shtab

    root = ArgumentParser(prog="tenure")
    commands = root.add_subparsers()
    for word, (module, summary) in COMMANDS.items():
        parser = commands.add_parser(word, help=summary, description=summary)
        import_module(f"tenure.services.cli.commands.{module}").configure(parser)
        for action in parser._actions:
            if action.metavar in _PATHS:
                vars(action)["complete"] = (
                    shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE
                )
    print(shtab.complete(root, args.shell))
