"""The figures as a table and as JSON."""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence

from bench.clients import Json
from bench.trials import Results

CONTEXT = ("ok", "errors", "driver cpu %", "load average")  # printed last, without a ratio


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.3g}"


def table(results: Results, names: Sequence[str]) -> str:
    rows = [["workload", "figure", *names, *(f"{name}/{names[0]}" for name in names[1:])]]
    for workload, trials in results.items():
        columns = [trials[name].figures() for name in names]
        figures = dict.fromkeys(key for column in columns for key in column)
        for figure in sorted(figures, key=lambda key: (key in CONTEXT, key == "pss MiB")):
            base, *others = [column.get(figure) for column in columns]
            plain = figure in CONTEXT or figure.endswith("cpu s")
            ratios = [f"{v / base:.2f}x" if base and v and not plain else "" for v in others]
            rows.append([workload, figure, *map(number, [base, *others]), *ratios])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i < 2 else cell.rjust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def report(results: Results, names: Sequence[str], options: argparse.Namespace) -> int:
    """Print the table and the commonest errors, write the JSON, and return the exit status."""
    print(table(results, names))
    document: Json = {key: getattr(options, key) for key in ("via", "rounds", "seconds")}
    document["results"], failed = defaultdict(dict), False
    for workload, trials in results.items():
        for name, trial in trials.items():
            document["results"][workload][name] = {
                "figures": trial.figures(),
                "rounds": trial.rounds,
                "errors": trial.errors,
            }
            for message, count in trial.errors.most_common(3):
                print(f"error: {workload} on {name}, {count} times: {message}")
                failed = True
    if options.json:
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    return int(failed)
