"""The `extender` command: a module per subcommand.

Each imports what it needs inside its function, so that `--help` answers at once.
"""

import importlib
import pkgutil
import sys
from typing import Any

import click

from extender import __version__
from extender.errors import ExtenderError


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.replace("_", "-") for name in modules if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ExtenderError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(2)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="scheduler-extender")
def main() -> None:
    """Placement rules in YAML and CEL for the stock kube-scheduler.

    \b
    Examples:
      extender serve --example
      extender explain shop/web --example
      extender sandbox

    Exit status: 0 for yes, 1 for no, 2 if the command could not run.
    """
