"""`python -m lit_attrib.behavior generate|run|compare`"""

import argparse
import sys

from lit_attrib.behavior.command import add_commands

if __name__ == "__main__":
    arguments = add_commands(argparse.ArgumentParser("python -m lit_attrib.behavior")).parse_args()
    sys.exit(arguments.execute(arguments))
