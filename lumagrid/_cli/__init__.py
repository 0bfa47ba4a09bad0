"""The `lumagrid` command."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from collections import UserDict
from collections.abc import Sequence
from importlib import import_module

import click

import lumagrid as lg
from lumagrid._cli import messages

_BY_SIGNAL = 128  # Shells report a process that a signal ended as this plus the signal's number.
_SPARE_BLOCKS = 6  # Of 16 MiB: enough to read one photograph of 12 megapixels and write another.
_TURN_SECONDS = 2e-4  # A decoder takes the GIL back for each band, and would wait 5 ms each time.
# Each command, and the module of this package that holds a function of its name.
_COMMANDS = {
    "adjust": "filters",
    "blur": "filters",
    "demo": "demo",
    "denoise": "filters",
    "enhance": "filters",
    "fill": "filters",
    "info": "machine",
    "normalize": "normalize",
    "refine": "filters",
    "smooth": "filters",
    "tonemap": "filters",
    "transfer": "filters",
    "warmup": "machine",
}


class _OnDemand(UserDict):
    """Imports only the command that is run, so that it starts quickly."""

    def __getitem__(self, name: str) -> click.Command:
        return getattr(import_module(f"{__name__}.{self.data[name]}"), name)


@click.group(
    commands=_OnDemand(_COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog=messages.examples(
        "adjust backlit.jpg -o bright.jpg --shadows 0.6",
        "denoise night/ -o clean/ --auto",
        "blur --help",
    ),
)
@click.version_option(lg.__version__, prog_name="lumagrid")
def command() -> None:
    """Fast edge-aware filters for image files and folders of them."""


def _skip_the_last_collection() -> None:
    """Collecting Numba's objects would take a tenth of a second."""
    if "OpenImageIO" not in sys.modules:  # It would print each of its own that is left as a leak.
        gc.freeze()


def _own_the_process() -> None:
    """Settings that a program which merely calls `main` must not get."""
    atexit.register(_skip_the_last_collection)
    sys.setswitchinterval(_TURN_SECONDS)
    # By default these signals end a process on the spot, and leave a half-written file behind.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(_BY_SIGNAL + number))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, with each error and warning as one line, and return its exit status."""
    if arguments is None:
        _own_the_process()
    messages.print_in_any_encoding()
    # Pillow would hand its memory back after each file, and wait for fresh pages for the next.
    os.environ.setdefault("PILLOW_BLOCKS_MAX", str(_SPARE_BLOCKS))
    for library in ("tifffile", "imagecodecs"):  # They log the damage that we then report.
        logging.getLogger(library).setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning)
        warnings.filterwarnings("ignore", module="PIL")  # Ours about damaged Exif name the file.
        warnings.showwarning = messages.warning_printer()
        try:
            return command.main(arguments, "lumagrid", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            messages.say("error", error.format_message())
            return error.exit_code
        except click.Abort:
            messages.say("error", "interrupted")
            return _BY_SIGNAL + signal.SIGINT
        except messages.EXPECTED_FAULTS as error:
            messages.say("error", messages.explain(error))
            return 1
