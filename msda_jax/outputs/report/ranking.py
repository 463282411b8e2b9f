"""One page, and one table, for several targets: the most trustworthy first."""

from collections.abc import Mapping

from msda_jax.outputs.report.pages import environment
from msda_jax.outputs.report.words import span
from msda_jax.outputs.result import Results


def ranking_table(results: Results) -> list[list[str]]:
    lines = [["Target", "Rows", "Expected", "Adaptation", "Unknown", "Warnings"]]
    for name in results.ranked():
        summary = results[name].summary
        estimate = summary["estimate"]
        unknown = summary.get("unknown_share")
        lines.append(
            [
                name,
                str(summary["target"]["rows"]),
                f"{estimate['metric']} {span(estimate)}" if estimate else "withheld",
                summary["verdict"]["outcome"],
                "" if unknown is None else f"{unknown:.0%}",
                str(len(summary["warnings"])),
            ]
        )
    return lines


def render(results: Results, folders: Mapping[str, str]) -> str:
    """An error may quote a cell or a path, so the page only names a target that failed."""
    head, *lines = ranking_table(results)
    failed = list(results.failed)
    return (
        environment()
        .get_template("ranking.html")
        .render(head=head, lines=lines, folders=folders, failed=failed)
    )
