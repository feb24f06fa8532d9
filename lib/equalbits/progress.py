"""Progress travels from the kernels to the terminal through a file, so notebooks hold no bars and clusters work."""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

VARIABLE = "EQUALBITS_PROGRESS"
_noted = 0.0


def note(seed: int, shares: Iterable[tuple[str, float]], always: bool = False) -> None:
    """Say how far some units are, at most every other second, if a command is listening."""
    global _noted
    if VARIABLE in os.environ and (always or time.monotonic() - _noted > 2):
        _noted = time.monotonic()
        with Path(os.environ[VARIABLE]).open("a") as log:
            log.write(json.dumps([seed, dict(shares)]) + "\n")


def status(log: Path, work: dict[tuple[int, str], float], seconds: float) -> str:
    """One line: the share of the planned work that is done, the time left at this pace, and the latest unit."""
    done, latest = dict.fromkeys(work, 0.0), "starting"
    for line in log.read_text().splitlines():
        with contextlib.suppress(ValueError):  # a line still being written
            seed, shares = json.loads(line)
            done |= {(seed, name): share for name, share in shares.items()}
            latest = f"seed {seed}: " * any(seed == planned for planned, _ in work) + next(iter(shares))[:30]
    share = sum(done[unit] * work[unit] for unit in work) / sum(work.values()) if work else 1
    left = f", about {max(1, round(seconds * (1 - share) / share / 60))} min left" if 0.005 < share < 1 else ""
    return f"{share:4.0%} trained after {seconds // 60:.0f}:{int(seconds % 60):02}{left} ({latest})"


@contextlib.contextmanager
def shown(log: Path, work: dict[tuple[int, str], float], tick: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Print the status on stderr while the block runs: in place on a terminal, and a line at a time elsewhere."""
    start, stop, screen = time.monotonic(), threading.Event(), sys.stderr
    erase, ending, pause = ("\r\x1b[K", "", 2) if screen.isatty() else ("", "\n", 20)

    def show() -> None:
        while not stop.wait(pause):
            print(erase + status(log, work, time.monotonic() - start), end=ending, file=screen, flush=True)
            with contextlib.suppress(OSError):  # a full disk is the running notebook's to report
                tick()

    log.write_text("")
    os.environ[VARIABLE] = str(log)
    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        del os.environ[VARIABLE]
        stop.set()
        thread.join()
        print(erase, end="", file=screen)
