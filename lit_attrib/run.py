"""`python -m lit_attrib.run +experiment=NAME [overrides]`"""

import logging
import os
import re
import sys
import warnings
from pathlib import Path

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.storage.files import as_path

_PACKAGE = Path(__file__).resolve().parent
# conf/ is inside the installed package, and beside it in a checkout.
CONFIGS = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").exists() else _PACKAGE.parent / "conf"
_MISTAKES = (InputError, RetrainError, HydraException, OmegaConfBaseException, YAMLError, OSError, UnicodeDecodeError)
_FULL_ERROR = "HYDRA_FULL_ERROR"


def main() -> None:
    """Run the command line. A user's mistake ends in one message, with no traceback."""
    log = logging.getLogger("lit_attrib")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"  # without the line that raised it
    traceback_wanted = os.environ.get(_FULL_ERROR) == "1"
    os.environ[_FULL_ERROR] = "1"  # or Hydra would print errors itself, a broken YAML file's with a traceback
    sys.argv[1:] = map(_for_hydra, sys.argv[1:])
    try:
        _run()
    except _MISTAKES as error:
        if traceback_wanted:
            raise
        remedy = f". Save your config files as UTF-8; {_FULL_ERROR}=1 shows what was being read."
        sys.exit(f"Error: {error}{remedy if isinstance(error, UnicodeDecodeError) else ''}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if not traceback_wanted:
            del os.environ[_FULL_ERROR]


def _for_hydra(argument: str) -> str:
    """One argument of the command line, in the form in which Hydra reads it as its user means it."""
    key, _, value = argument.partition("=")
    if key == "+experiment":  # Hydra overlooks a file's `# @package _global_` below a comment or a `---`
        return f"+experiment@_global_={value}"
    if not re.match(r"~([/\\]|$)", value):
        return argument
    if key.startswith("--"):
        return f"{key}={as_path(value)}"
    # A shell leaves the ~ in `data.root=~/photos` alone, and Hydra takes one only in quotes.
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


@hydra.main(config_path=str(CONFIGS), config_name="config", version_base="1.3")
def _run(config: DictConfig) -> None:
    # Imported late, so that --help and a mistyped override do not wait for torch.
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    from lit_attrib.reports.summary import print_summary
    from lit_attrib.stages.sequence import run_stages

    try:
        run = run_stages(config)
    except MisconfigurationException as error:
        raise InputError(str(error)) from error
    print_summary(run.results, run.tables, run.workspace.folder, tensorboard=bool(run.writer.tensorboards))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    main()
