"""Runs a command in this process, as a user would from a shell."""

import signal

import yaml
from click.testing import CliRunner

from nodescaler.cli.main import main


def run(*words, stdin=None, env=None):
    """A traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, words)), input=stdin, env=env, catch_exceptions=False)


def printed(*words, **options):
    result = run(*words, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def data(*words, **options):
    return yaml.safe_load(printed(*words, "-o", "json", **options))


def refusal(*words, **options):
    result = run(*words, **options)
    assert (result.exit_code, result.stdout) == (1, ""), result.output
    return result.stderr


def hear_ctrl_c():
    """A `preexec_fn`. Tests that run as a background job would pass on an ignored SIGINT, which no terminal does."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def save(path, *objects):
    path.write_text(yaml.safe_dump_all(objects))
    return path
