"""Calling the command as a shell would."""

import shlex

from click.testing import CliRunner

from dagmm.cli import main


def run(*words, status=0, **options):
    result = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def run_line(line, status=0):
    return run(*shlex.split(line), status=status)
