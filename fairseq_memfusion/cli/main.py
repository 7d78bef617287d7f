"""Pick the subcommand, and turn bad input into one line on stderr."""

import argparse
import importlib
import os
import sys

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.processes import die_with_parent

COMMANDS = {
    "demo": "prepare, train, score and translate a synthetic sample",
    "export": "write a run's model as one portable folder",
    "heads": "rank a model's attention heads, and draw BLEU as they are removed",
    "list": "show the architectures and recipes",
    "report": "compare scored runs, and tell whether their differences are real",
    "score": "BLEU and chrF of a translation",
    "substitute": "make up pairs by putting rare words where a language model finds they fit",
    "translate": "translate text with a model folder",
    "user-dir": "print the path to give fairseq's --user-dir",
}
# The parts of preprocess.sh, train.sh and evaluate.sh that are written in Python.
SCRIPT_STEPS = (
    "preprocess-begin",
    "preprocess-finish",
    "train",
    "evaluate-begin",
    "evaluate-finish",
)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="memfusion",
        usage="memfusion COMMAND [options]",
        description="\n".join(f"  {name:11}{summary}" for name, summary in COMMANDS.items()),
        epilog="To train on your own text: memfusion-preprocess, memfusion-train and "
        "memfusion-evaluate.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", metavar="COMMAND", help="one of the above")
    command = parser.parse_args(sys.argv[1:2]).command
    if command not in (*COMMANDS, *SCRIPT_STEPS):
        parser.error(f"unknown command {command!r}: choose from {', '.join(COMMANDS)}")
    if command == "preprocess-begin":  # the script has removed its work folder by then
        die_with_parent()
    # Imported by name, so that no command waits for another's libraries.
    module = importlib.import_module(f"{__package__}.{command.replace('-', '_')}")
    try:
        module.main(sys.argv[2:])
    except InputError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except KeyboardInterrupt:
        sys.exit(130)
