"""The command line."""

import argparse
import fnmatch
import shlex
import sys
from collections.abc import Collection
from pathlib import Path

from benchmarks import chart, postgres, report
from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.runner import measure_all
from benchmarks.suites import HEADLINE, every_workload, suites
from benchmarks.workload import Workload


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    for path in filter(None, (options.json, options.chart)):
        if not path.parent.is_dir():  # Better now than after minutes of measuring.
            parser.error(f"there is no folder {path.parent} for {path.name}")
    if options.saved:
        return _redraw(parser, options)
    return _measure(parser, options)


def _measure(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    _require_known(parser, "contender", options.only, CONTENDERS)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    contenders = _installed([CONTENDERS[name] for name in options.only])
    chosen = _runnable(_chosen(parser, options), contenders)
    if not chosen:
        parser.error("none of these contenders can run any of these workloads")
    if options.chart and not any(workload.name in HEADLINE for workload in chosen):
        parser.error(f"--chart needs at least one of {', '.join(HEADLINE)}")
    if options.check:
        distinct = [w.baseline if w.group and w.baseline else w for w in chosen]  # but for size
        return 1 if measure_all(distinct, contenders, 1, check_only=True).failures else 0
    results = measure_all(chosen, contenders, options.rounds)

    print(report.as_markdown(_command(parser, options), chosen, contenders, results))
    document = report.as_json(contenders, results)
    if options.json:
        options.json.write_text(document, encoding="utf-8")
    if options.chart:
        options.chart.write_text(chart.draw(document), encoding="utf-8")
    return 1 if results.failures else 0


def _redraw(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if not options.chart:
        parser.error("--from needs --chart FILE")
    try:
        drawing = chart.draw(options.saved.read_text(encoding="utf-8"))
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"cannot draw {options.saved}, which should come from --json: {error}")
    options.chart.write_text(drawing, encoding="utf-8")
    return 0


def _command(parser: argparse.ArgumentParser, options: argparse.Namespace) -> str:
    """What measures the same again. It leaves out the output files, which are the user's own."""
    words = options.workloads[:] or ["--suite", options.suite]
    if options.only != list(CONTENDERS):
        words += ["--only", ",".join(options.only)]
    return f"{parser.prog} {shlex.join(words)} --rounds {options.rounds}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure stepstream beside its peers, and check every output.",
        epilog=f"Databases go under TMPDIR, which should be on a real disk. Set {postgres.URL_ENV} "
        "to use a running PostgreSQL server, as a user who may create databases.",
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="names, or patterns such as 'mode-*'")
    add("--suite", choices=suites(), default="default", help="what to run if no workload is named")
    add(
        "--only",
        type=lambda names: names.split(","),
        default=list(CONTENDERS),
        metavar="A,B",
        help=f"default: all of {', '.join(CONTENDERS)}",
    )
    add("--rounds", type=int, default=1, metavar="N", help="best of N (default: 1)")
    add("--check", action="store_true", help="only check the outputs, at a tiny size")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    add("--chart", type=Path, metavar="FILE", help="also draw the headline rows here, as an SVG")
    add("--from", type=Path, dest="saved", metavar="FILE", help="draw an earlier --json file")
    return parser


def _chosen(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Workload]:
    if not options.workloads:
        return suites()[options.suite]
    known = every_workload()
    names = [name for each in options.workloads for name in fnmatch.filter(known, each) or [each]]
    _require_known(parser, "workload", names, known)
    return [known[name] for name in dict.fromkeys(names)]


def _require_known(
    parser: argparse.ArgumentParser, kind: str, names: list[str], known: Collection[str]
) -> None:
    for name in names:
        if name not in known:
            parser.error(f"unknown {kind} {name!r}; choose from {', '.join(known)}")


def _installed(contenders: list[Contender]) -> list[Contender]:
    for contender in contenders:
        if not contender.version:
            print(f"Skipping {contender.name}: see {contender.requirements}.", file=sys.stderr)
    return [contender for contender in contenders if contender.version]


def _runnable(workloads: list[Workload], contenders: list[Contender]) -> list[Workload]:
    entered = [w for w in workloads if any(c.name in w.contenders for c in contenders)]
    if any(w.store == "postgres" for w in entered) and not postgres.available():
        print(f"Skipping PostgreSQL: install it, or set {postgres.URL_ENV}.", file=sys.stderr)
        return [w for w in entered if w.store != "postgres"]
    return entered


if __name__ == "__main__":
    sys.exit(main())
