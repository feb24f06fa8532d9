"""Run one step through papermill. Snakemake calls this, in the run's folder, on whichever machine it picks."""

import os
import sys
import tempfile
from concurrent import futures
from pathlib import Path
from typing import Any

# Where this optional checker of web addresses is installed, nbformat spends half a second a step building its grammar.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from equalbits import files, paths, progress
from equalbits.files import Refusal
from equalbits.runs import sources, steps

KERNEL_OPTIONS = ["--HistoryManager.enabled=False", "--IPKernelApp.log_level=CRITICAL"]
if sys.platform == "linux":
    # Under the default start method, any lock starts a tracker process. The kernel waits for that one to end, and is
    # killed meanwhile, with its exit handlers not run.
    KERNEL_OPTIONS.append("--IPKernelApp.code_to_run=__import__('multiprocessing').set_start_method('fork')")


def _save(notebook: Any, target: Path) -> None:
    """Write an executed notebook with nothing in it of this machine. Warnings go to the terminal instead."""
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        for output in [output for output in cell.get("outputs", []) if output.get("name") == "stderr"]:
            cell.outputs.remove(output)
            print(output.text, end="", file=sys.stderr)
    notebook.metadata.papermill.update(input_path=f"notebooks/{target.name}", output_path=target.as_posix())
    files.write(target, nbformat.writes(notebook) + "\n")


def source(step: str) -> Any:
    """A step's notebook. For one seed, the stats notebook ends at that seed's scores."""
    folder, _, name = step.rpartition("/")
    notebook = nbformat.read(paths.BUNDLE / "notebooks" / f"{name}.ipynb", 4)
    if folder and name == paths.STATS:
        notebook.cells = sources.per_seed(notebook.cells)
    return notebook


def execute(step: str, digest: str, scratch: Path) -> None:
    class Kernel(AsyncKernelManager):
        """This very Python, whatever kernels the user has registered, over IPC so that kernels share no ports."""

        def __init__(self, **settings: Any) -> None:
            own = KernelSpecManager(kernel_dirs=[])
            super().__init__(**settings, kernel_spec_manager=own, transport="ipc", ip=str(scratch / "kernel"))

        async def start_kernel(self, **settings: Any) -> None:  # type: ignore[override]
            """ipykernel's threads race as it shuts down, and can print a traceback when nothing is wrong."""
            with log.open("wb") as stderr:
                await super().start_kernel(**settings, stderr=stderr)

    (folder, _, name), draft, log = step.rpartition("/"), scratch / "draft.ipynb", scratch / "stderr"
    try:
        papermill.execute_notebook(
            source(step),
            draft,
            {"study": "."} | ({"seed": int(folder.removeprefix("seed-"))} if folder else {}),
            progress_bar=False,
            start_timeout=300,
            kernel_manager_class=Kernel,
            extra_arguments=KERNEL_OPTIONS,
        )
    except papermill.PapermillExecutionError as error:
        cause = f"{error.ename}: {error.evalue}".removeprefix("Refusal: ").rstrip(".")
        raise Refusal(f"{cause}.") from None
    except RuntimeError as error:  # the kernel died or never started, so its last words count
        print(log.read_text(errors="replace"), end="", file=sys.stderr)
        if isinstance(error, DeadKernelError):
            raise Refusal("Its kernel died. The usual cause is too little memory; try fewer --cores.") from None
        raise
    finally:
        if draft.exists():
            _save(nbformat.read(draft, 4), Path(f"{step}.ipynb"))
    if name == paths.VERDICT:
        from equalbits.report import page  # seconds to import, and only the last step needs it

        page.write(Path())
    steps.stamp(Path(), step, digest)


def main(step: str, digest: str) -> int:
    """The notebook runs on a thread, so that this one can leave at once on Ctrl-C or when the command is killed."""
    os.environ[progress.VARIABLE], parent = str(Path(".progress").resolve()), os.getppid()
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # the thread may still be writing
            work = futures.ThreadPoolExecutor().submit(execute, step, digest, Path(scratch))
            while futures.wait([work], timeout=0.2).not_done:
                if os.getppid() != parent:
                    return 1
            work.result()
    except KeyboardInterrupt:
        return 130
    except (Refusal, OSError) as error:
        try:
            files.write_json(Path(steps.FAILURES) / paths.slug(step), [step, str(error)])
        except OSError:
            print(f"{step}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # without waiting for the thread; the kernel follows when its parent is gone
