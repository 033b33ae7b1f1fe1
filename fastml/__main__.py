"""`python -m fastml compile` and `python -m fastml info`. See docs/deployment.md."""

import argparse
import sys

from fastml._deploy.inputs import FORMS
from fastml._runtime import target
from fastml._runtime.config import thread_count


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m fastml")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, vector features, threads and the cache")
    build = commands.add_parser("compile", help="fill the kernel cache")
    build.add_argument(
        "what",
        nargs="*",
        help="saved models, modules (svm) or classes (KMeans); the default is the whole library",
    )
    build.add_argument(
        "--target",
        choices=["host", *target.PORTABLE],
        help="this CPU, or a baseline for others too; the default is FASTML_TARGET, or else host",
    )
    build.add_argument(
        "--input",
        action="append",
        choices=FORMS,
        help="only this form of X; can be repeated",
    )
    build.add_argument("--jobs", type=int, default=thread_count(), help="the number of processes")
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    try:
        if arguments.command == "info":
            from fastml._deploy.report import report

            print(report())
        else:
            from fastml._deploy.building import build

            forms = [FORMS[name] for name in arguments.input or FORMS]
            print(build(arguments.what, forms, arguments.target, arguments.jobs))
    except (OSError, ValueError) as error:
        sys.exit(f"fastml: {error}")


if __name__ == "__main__":
    main()
