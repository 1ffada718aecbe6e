"""`python -m lit_attrib.behavior generate|run|compare`"""

import argparse
import sys

from lit_attrib.behavior.command import add_commands
from lit_attrib.commands import execute

if __name__ == "__main__":
    sys.exit(execute(add_commands(argparse.ArgumentParser("python -m lit_attrib.behavior")).parse_args()))
