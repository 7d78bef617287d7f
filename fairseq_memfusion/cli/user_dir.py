"""Print the path to give fairseq's --user-dir."""

import argparse

from fairseq_memfusion import USER_DIR


def main(argv: list[str]) -> None:
    argparse.ArgumentParser(prog="memfusion user-dir", description=__doc__).parse_args(argv)
    print(USER_DIR)
