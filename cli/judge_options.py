"""The options that choose a judge's model, for each command that takes a judge."""

import argparse

from runreel.cli.options import Options, count
from runreel.warehouse.judging.judges import MAX_CHARS, MAX_TOKENS, Judge


def add_model(parser: argparse.ArgumentParser) -> None:
    """Adds the options that say which model judges, where, and within which limits."""
    add = parser.add_argument
    add("--judge-model", metavar="MODEL", help="default: the setting `judge_model`")
    add("--judge-url", metavar="URL", help="the API's base; default: `judge_url`, or OpenAI's")
    add(
        "--judge-max-chars",
        type=count,
        default=MAX_CHARS,
        metavar="N",
        help="a longer run is not judged; default: %(default)s",
    )
    add(
        "--judge-max-tokens",
        type=count,
        default=MAX_TOKENS,
        metavar="N",
        help="of one reply, with its reasoning; default: %(default)s",
    )


def chosen(question: str, options: Options) -> Judge:
    """The judge that those options describe. Raises RunreelError."""
    limits = options.judge_max_chars, options.judge_max_tokens
    return Judge(question, options.judge_model, options.judge_url, *limits)
