"""One module a command, each with a `main`. Only the one that runs is imported."""

# The arguments and the purpose of each, for --help. Without a command, `run` runs.
COMMANDS = {
    "inspect": ("PATH", "what the records hold, and code that parses them"),
    "verify": ("PATH", "check every checksum, image and box"),
    "audit": ("PATH", "duplicates, leaks between splits, class balance"),
    "diff": ("A B", "the samples that differ between two datasets"),
    "show": ("PATH -o PNG", "a contact sheet with labels, boxes and masks"),
    "extract": ("PATH -o DIR", "images back to files"),
    "list": ("[NAME]", "recipes, plugins and settings"),
    "resize": ("-i GLOB -o DIR", "the flags of resize_tfrecords_mpi.py"),
    "completion": ("SHELL", "tab completion for bash or zsh"),
}
