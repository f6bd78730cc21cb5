from pathlib import Path

import click

from earlyeval_adapter.errors import EarlyEvalError
from earlyeval_toolathlon.place import place


@click.command()
@click.argument("checkout", default=".", type=click.Path(path_type=Path))
def main(checkout: Path) -> None:
    """Place the client that watches Toolathlon's tasks inside their containers."""
    try:
        folder = place(checkout)
    except EarlyEvalError as error:
        raise click.UsageError(str(error)) from error
    click.echo(f"Placed the client in {folder}. It is active only under `earlyeval run`.")


if __name__ == "__main__":
    main()
