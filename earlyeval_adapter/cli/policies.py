from __future__ import annotations

import click

from earlyeval_adapter.cli import _options, _show


@click.command()
@_options.json_option
def policies(as_json: bool) -> None:
    """List the policies that can be named."""
    from earlyeval_adapter.policy.load import load_policy, policy_files

    found = {name: (path, load_policy(path)) for name, path in policy_files().items()}
    if as_json:
        rows = [{**p.values(), "id": p.id, "path": str(path)} for path, p in found.values()]
        _show.print_json({"policies": rows})
        return
    _show.print_table(
        ["Name", "Id", "Heads", "For", "Enforce"],
        (
            [name, p.id, ", ".join(p.heads) or None, p.description, p.enforce]
            for name, (_, p) in found.items()
        ),
        left=4,
    )
