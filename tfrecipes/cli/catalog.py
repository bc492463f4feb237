"""The commands that show what is available: `list`, `init` and tab completion."""

import os

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import did_you_mean, table
from tfrecipes.cli import parsers, terminal
from tfrecipes.cli.main import COMMANDS
from tfrecipes.config import catalog
from tfrecipes.config.registry import not_found, take_warnings


def list_(arguments: list[str]) -> int:
    """Print an overview of the recipes and plugins, one of them in full, or the root settings."""
    wanted = parsers.list_().parse_args(arguments).name
    for warning in take_warnings():
        terminal.warn(warning)
    if wanted == "settings":
        terminal.print_out(_explain_settings(catalog.root_settings()))
        return 0
    descriptions = catalog.describe_all()
    if wanted is None or wanted.removesuffix("s") in catalog.KINDS:
        kinds = [wanted.removesuffix("s")] if wanted else catalog.KINDS
        for kind in kinds:
            title = "datasets (recipes for them, as they are downloaded)"
            title = title if kind == "dataset" else f"{kind}s"
            terminal.print_out([title, *_overview([d for d in descriptions if d.kind == kind]), ""])
        terminal.print_out(
            ["`tfrecipes list NAME` explains one; `tfrecipes list settings`, the rest."]
        )
        return 0
    if not (matches := [entry for entry in descriptions if entry.name == wanted]):
        raise not_found(
            "recipe or plugin", wanted, did_you_mean(wanted, {d.name for d in descriptions})
        )
    for entry in matches:
        body = entry.text.splitlines() or _explain_settings(entry.settings)
        terminal.print_out([f"{entry.kind} {entry.name} ({entry.package}): {entry.purpose}"])
        terminal.print_out([*(f"  {line}" for line in body), ""])
    return 0


def init(arguments: list[str]) -> int:
    """Print a draft recipe for a folder, and warn of what in it needs a decision."""
    from tfrecipes.storage.input import Input
    from tfrecipes.tools.init.draft import draft_recipe

    draft = draft_recipe(Input(parsers.init().parse_args(arguments).path))
    terminal.print_out(draft.lines)
    for warning in draft.warnings:
        terminal.warn(warning)
    return 0


def _overview(entries: list[catalog.Description]) -> list[str]:
    """Return a table of names, purposes and defaults. A long list of settings is shown once."""
    rows = []
    first_with: dict[tuple[str, ...], str] = {}
    for entry in entries:
        rows.append(["", entry.name, entry.package, entry.purpose])
        keys = tuple(setting.key for setting in entry.settings)
        if len(keys) > 8 and first_with.setdefault(keys, entry.name) != entry.name:
            rows.append(["", "", "", f"  the settings of {first_with[keys]}"])
            continue
        pairs = [f"{setting.key}={setting.default}" for setting in entry.settings]
        rows += [["", "", "", "  " + " ".join(pairs[i : i + 3])] for i in range(0, len(pairs), 3)]
    return table(rows)


def _explain_settings(settings: list[catalog.Setting]) -> list[str]:
    """Return each setting's default, type and meaning, as lines."""
    lines = []
    for setting in settings:
        lines += [f"{setting.key}={setting.default}  ({setting.accepts})"]
        lines += [f"    {setting.meaning}"] if setting.meaning else []
    return lines


# Bash treats what follows `=` as a word of its own, so it is given the value alone.
_BASH = r"""_tfrecipes() {
  local IFS=$'\n' line="${COMP_LINE:0:$COMP_POINT}"
  COMPREPLY=($(COMP_LINE="$line" tfrecipes completion query 2>/dev/null))
  if [[ -n $BASH_VERSION && ${line##* } == *=* ]]; then COMPREPLY=("${COMPREPLY[@]#*=}"); fi
}
complete -o nospace -o default -F _tfrecipes tfrecipes"""
_SCRIPTS = {"bash": _BASH, "zsh": f"autoload -U +X bashcompinit && bashcompinit\n{_BASH}"}
_USAGE = 'add this to your shell\'s start-up file: eval "$(tfrecipes completion bash)"'


def completion(arguments: list[str]) -> int:
    """Print a shell's completion script, or answer that script's query."""
    action = arguments[0].removeprefix("install=") if arguments else ""
    if action.startswith("query"):
        terminal.print_out(_completions(os.environ.get("COMP_LINE", "")))
    elif action in _SCRIPTS:
        print(_SCRIPTS[action])
    elif action in ("-h", "--help"):
        parsers.completion().print_help()
    else:
        raise ConfigError("completion needs a shell: bash or zsh", _USAGE)
    return 0


def _completions(line: str) -> list[str]:
    """Return the ways to complete the last word of a command line."""
    *before, word = line.split(" ")
    if len(before) > 1 and before[1] in COMMANDS:
        return []
    chosen = dict(argument.lstrip("+").split("=", 1) for argument in before if "=" in argument)
    choices = catalog.completion_choices(chosen)
    key, equals, typed = word.partition("=")
    if equals:
        # In a list or a sweep, only the last value is completed.
        earlier_values = typed[: max(typed.rfind("["), typed.rfind(",")) + 1]
        options = [f"{key}={earlier_values}{value}" for value in choices.get(key.lstrip("+"), ())]
    else:
        options = [f"{key}=" for key in (*choices, "+recipe")]
        options += COMMANDS if len(before) < 2 else ()
    return sorted(option for option in options if option.startswith(word))
