"""Pieces of work for Dask workers."""

import os
import signal
import time
from pathlib import Path

from petgate.errors import BadInput


def square_late(number):
    time.sleep(0.3 * (number == 0))
    return number**2


def die_once(marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return marker.name


def refuse(name):
    raise BadInput(name, "it is upside down", "Turn it over")


def read(name):
    return Path(name).read_text()


def alone(marker):
    """Whether no other piece ran meanwhile."""
    marker.touch()
    time.sleep(0.2)
    others = len(list(marker.parent.glob("running-*"))) - 1
    marker.unlink()
    return not others
