"""The subcommands, and the exit status of each way that they can end."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from mhdsl.cli import fit_commands, model_commands, predict, sample
from mhdsl.cli.streams import MISTAKES, Status, tell, tell_mistake

COMMANDS = (
    model_commands.derive,
    sample.sample,
    model_commands.check,
    model_commands.accept,
    model_commands.tails,
    fit_commands.summary,
    fit_commands.report,
    predict.predict,
    fit_commands.compare,
    fit_commands.loo,
    fit_commands.evidence,
    fit_commands.sensitivity,
    model_commands.calibrate,
    model_commands.export,
)


@click.group(
    commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="mhdsl", message="mhdsl %(version)s")
def mhdsl() -> None:
    """Derive and sample probability models.

    The exit status is 0 for a result, 2 for a mistake in the call, model or data, 3 for a run that
    failed its diagnostics, and 130 after Ctrl-C.
    """


def main(arguments: Sequence[str]) -> int:
    try:
        with mhdsl.make_context("mhdsl", list(arguments)) as context:
            return int(mhdsl.invoke(context) or Status.RESULT)
    except click.exceptions.Exit as finished:
        return finished.exit_code
    except BrokenPipeError:
        return Status.RESULT
    except click.ClickException as error:
        error.show(sys.stderr)
    except MISTAKES as error:
        tell_mistake(error)
    except KeyboardInterrupt:
        tell("Interrupted.")
        return Status.INTERRUPTED
    return Status.MISTAKE
