"""Lays out --help as plain text. Typer's own panels would import Rich, which is slow to load."""

from itertools import groupby
from typing import Any

from typer.core import TyperCommand, TyperGroup


class StagedGroup(TyperGroup):
    """Lists the commands under the headings of their stages."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        commands: list[Any] = list(self.commands.values())
        for stage, members in groupby(commands, key=lambda command: command.rich_help_panel):
            with formatter.section(stage):
                formatter.write_dl([(command.name.ljust(width), command.short_help) for command in members])


class CommandWithExamples(TyperCommand):
    """Ends its help with the examples in its epilog, which are not wrapped, so that they can be pasted."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        lines = (self.epilog or "").splitlines()[1:-1]  # without the fences
        with formatter.section("Examples" if len(lines) > 1 else "Example"):
            formatter.write("".join(f"  {line}\n" for line in lines))


def examples_epilog(name: str, examples: list[str]) -> str:
    """Write a command's examples as a Markdown code block, which the manual's page of commands shows as it is."""
    return "\n".join(["```sh", *(f"bopkit {name} {example}".rstrip() for example in examples), "```"])
