"""A progress line for work that takes long enough to need one."""

import sys

from tqdm import tqdm

from jmeta.scheduling import Call, Job, run_call, run_job

DELAY_SECONDS = 1.0


def open_progress(description: str, total: int | None = None) -> tqdm:
    """Return a line on standard error that appears after a delay, in a terminal or a notebook, and is then erased.

    With a `total` number of steps, it shows a bar.
    """
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=description,
        total=total,
        bar_format="jmeta: {desc} [{elapsed}]" if total is None else "jmeta: {l_bar}{bar}{r_bar}",
        delay=DELAY_SECONDS,
        mininterval=0,
        miniters=0,
        leave=False,
        disable=not is_interactive,
    )


def run_job_with_progress[Result](job: Job[Result]) -> Result:
    """Run `job`, showing the description of the current call."""
    with open_progress("fitting") as progress:

        def run_described_call(call: Call) -> object:
            if call.description:
                progress.set_description_str(call.description, refresh=False)
                progress.update()
            return run_call(call)

        return run_job(job, lambda calls: map(run_described_call, calls))
