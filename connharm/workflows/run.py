"""Running a level with the job's resources, and leaving a record of it."""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from connharm.bids.derivatives import encode_json
from connharm.bids.output_dataset import DESCRIPTION, check_output_folder
from connharm.runtime import parallel
from connharm.runtime.files import write_whole
from connharm.runtime.workspace import Workspace, granted_memory_mb
from connharm.version import __version__
from connharm.workflows.fetching import naming_all_unfetched
from connharm.workflows.log import recording
from connharm.workflows.memory import FITTING
from connharm.workflows.options import Options

logger = logging.getLogger(__name__)


def run(options: Options) -> list[Path]:
    """Run the chosen level, and return the group reports that it wrote."""
    assert options.output_dir is not None
    # Dask's workers have working directories of their own.
    output = options.output_dir.absolute()
    options = replace(options, bids_dir=options.bids_dir.absolute(), output_dir=output)
    mem_mb = options.mem_mb or granted_memory_mb()
    with (
        parallel.using(options.nprocs, mem_mb, options.scheduler),
        # The libraries' own threads would make the last digits depend on the workers.
        threadpool_limits(1),
        Workspace(options.work_dir or output, mem_mb) as workspace,
    ):
        if options.reports_only:
            from connharm.workflows.write import rebuild_reports

            workspace.admit(FITTING)
            return rebuild_reports(output)
        check_output_folder(output, options.bids_dir)
        with _recorded(options, output), naming_all_unfetched(options):
            logger.info("connharm %s, %s level", __version__, options.analysis_level)
            if options.analysis_level == "participant":
                from connharm.workflows.participant import run_participant

                run_participant(options, output, workspace)
                return []
            from connharm.workflows.group import run_group

            return run_group(options, output, workspace)


@contextmanager
def _recorded(options: Options, output: Path) -> Iterator[None]:
    """Write the settings and the log under logs/, if the output dataset exists by the end."""
    started = time.strftime("%Y%m%dT%H%M%S")
    name = f"{started}_{options.analysis_level}_{secrets.token_hex(3)}"
    with recording() as lines:
        try:
            yield
        except BaseException as error:
            lines.write(f"Stopped by {type(error).__name__}: {str(error)!a}{os.linesep}")
            raise
        finally:
            if (output / DESCRIPTION).exists():
                # On a full disk, the error to show is the first one.
                with suppress(OSError):
                    settings = {"version": __version__, **asdict(options)}
                    write_whole(output / "logs" / f"{name}.json", encode_json(settings))
                    write_whole(output / "logs" / f"{name}.log", lines.getvalue())
