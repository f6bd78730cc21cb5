"""Has Toolathlon's containers load our client, by editing only a file that git ignores."""

from pathlib import Path

import click

from earlyeval_toolathlon.launch import CONFIG, is_placed

_IMPORT = b"""

# Lets `earlyeval run` watch tasks in their containers, and does nothing otherwise.
try:
    import configs.earlyeval
except Exception:
    pass
"""


@click.command(help=__doc__)
@click.argument("checkout", default=".", type=click.Path(path_type=Path))
def main(checkout: Path) -> None:
    if not (config := checkout / CONFIG).is_file():
        raise click.UsageError(f"{config}: no such file. Give a Toolathlon checkout that is set up")
    if not is_placed(checkout):
        with config.open("ab") as file:
            file.write(_IMPORT)
    click.echo(f"{config} now loads the client. It is active only under `earlyeval run`.")


if __name__ == "__main__":
    main()
