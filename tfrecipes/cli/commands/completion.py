"""`tfrecipes completion`: tab completion of commands, settings and their values."""

import os

from tfrecipes.base.errors import ConfigError
from tfrecipes.cli import terminal
from tfrecipes.cli.commands import COMMANDS

# Bash treats what follows `=` as a word of its own, so it is given the value alone.
_BASH = r"""_tfrecipes() {
  local IFS=$'\n' line="${COMP_LINE:0:$COMP_POINT}"
  COMPREPLY=($(COMP_LINE="$line" tfrecipes completion query 2>/dev/null))
  if [[ -n $BASH_VERSION && ${line##* } == *=* ]]; then COMPREPLY=("${COMPREPLY[@]#*=}"); fi
}
complete -o nospace -o default -F _tfrecipes tfrecipes"""
_SCRIPTS = {"bash": _BASH, "zsh": f"autoload -U +X bashcompinit && bashcompinit\n{_BASH}"}
_USAGE = 'add this to your shell\'s start-up file: eval "$(tfrecipes completion bash)"'


def main(arguments: list[str]) -> int:
    action = arguments[0].removeprefix("install=") if arguments else ""
    if action.startswith("query"):
        terminal.show(completions(os.environ.get("COMP_LINE", "")))
    elif action in _SCRIPTS:
        print(_SCRIPTS[action])
    elif action in ("-h", "--help"):
        print(f"tfrecipes completion bash|zsh\n{_USAGE}")
    else:
        raise ConfigError("completion needs a shell: bash or zsh", _USAGE)
    return 0


def completions(line: str) -> list[str]:
    from tfrecipes.config import catalog

    *before, word = line.split(" ")
    if len(before) > 1 and before[1] in COMMANDS:
        return []
    chosen = dict(w.lstrip("+").partition("=")[::2] for w in before if "=" in w)
    choices = catalog.choices(chosen)
    key, equals, typed = word.partition("=")
    if equals:
        opening = typed[: max(typed.rfind("["), typed.rfind(",")) + 1]  # of a list or a sweep
        options = [f"{key}={opening}{value}" for value in choices.get(key.lstrip("+"), ())]
    else:
        options = [f"{key}=" for key in (*choices, "+recipe")]
        options += COMMANDS if len(before) < 2 else ()
    return sorted(option for option in options if option.startswith(word))
