"""Run one step through papermill. Snakemake calls this, in the run's folder, on whichever machine it picks."""

import os
import re
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from equalbits import files, paths, progress, report, steps
from equalbits.files import Refusal
from equalbits.run import Run

FAILURES = ".failures"


def _die_with_parent() -> None:
    """After `kill -9` of the command, stop too. The kernel watches this process in the same way."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _save(notebook: Any, target: Path) -> None:
    """Write an executed notebook with nothing in it of this machine. Warnings go to the terminal instead."""
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        for output in [output for output in cell.get("outputs", []) if output.get("name") == "stderr"]:
            cell.outputs.remove(output)
            print(output.text, end="", file=sys.stderr)
    notebook.metadata.papermill.update(input_path=f"notebooks/{target.name}", output_path=target.as_posix())
    files.write(target, nbformat.writes(notebook) + "\n")


def execute(step: str) -> None:
    folder, _, name = step.rpartition("/")
    parameters = {"study": "."} | ({"seed": int(folder.removeprefix("seed-"))} if folder else {})
    with tempfile.TemporaryDirectory() as scratch:

        class Kernel(AsyncKernelManager):
            """This very Python, whatever kernels the user has registered, over IPC so that kernels share no ports."""

            def __init__(self, **settings: Any) -> None:
                own = KernelSpecManager(kernel_dirs=[])
                super().__init__(**settings, kernel_spec_manager=own, transport="ipc", ip=f"{scratch}/kernel")

        draft = Path(scratch) / "draft.ipynb"
        try:
            papermill.execute_notebook(
                paths.BUNDLE / "notebooks" / f"{name}.ipynb",
                draft,
                parameters,
                progress_bar=False,
                request_save_on_cell_execute=False,
                start_timeout=300,
                kernel_manager_class=Kernel,
                extra_arguments=["--HistoryManager.enabled=False", "--IPKernelApp.log_level=ERROR"],
            )
        except papermill.PapermillExecutionError as error:
            cause = re.sub(r"^Refusal: ", "", f"{error.ename}: {error.evalue}").rstrip(".")
            raise Refusal(f"{cause}.") from None
        except DeadKernelError:
            raise Refusal(
                "The notebook's kernel died. The usual cause is too little memory; try fewer --cores."
            ) from None
        finally:
            if draft.exists():
                _save(nbformat.read(draft, 4), Path(f"{step}.ipynb"))
    if name == paths.VERDICT:
        report.write(Path(), Run.stored(Path()).study.name)


def main(step: str, digest: str) -> int:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ[progress.VARIABLE] = str(Path(".progress").resolve())
    try:
        execute(step)
        steps.stamp(Path(), step, digest)
    except KeyboardInterrupt:
        return 130
    except (Refusal, OSError) as error:
        try:
            files.write_json(Path(FAILURES) / paths.slug(step), [step, str(error)])
        except OSError:
            print(f"{step}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
