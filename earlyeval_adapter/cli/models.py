from __future__ import annotations

from typing import Any

import click

from earlyeval_adapter.cli import _options, _show


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@_options.json_option
def models(files: tuple[str, ...], as_json: bool) -> None:
    """List the bundled models, or describe model files."""
    from earlyeval_adapter.models.file import bundled_models, read_parts

    rows: list[dict[str, Any]] = []
    for name in files or bundled_models():
        id, about, _ = read_parts(name)
        rows.append({"name": name, "id": id, "tasks": len(about["tasks"]), **about["card"]})
    if as_json:
        _show.print_json({"models": rows})
        return
    _show.print_table(
        ["Name", "Id", "Tasks", "Sweeps", "Runs", "Agents from tables"],
        (
            [
                *(row[key] for key in ("name", "id", "tasks")),
                len(row["sweeps"]),
                sum(row["sweeps"].values()),
                len(row["table_agents"]),
            ]
            for row in rows
        ),
        left=2,
    )
    held_out = [
        [
            row["name"],
            policy,
            got["labels"],
            f"{got['steps_saved']:.2f}%",
            f"{got['wrong_per_100']:.2f}",
        ]
        for row in rows
        for policy, got in row.get("held_out", {}).items()
    ]
    if held_out:
        click.echo("\nEach sweep judged by a model of the others, as the mean of five orders:\n")
        headers = ["Name", "Policy", "Outcomes", "Steps saved", "Wrong per 100"]
        _show.print_table(headers, held_out, left=3)
