"""Text from runs must stay text, wherever it is shown."""


def plain(value: object) -> str:
    """With control codes spelled out: names from runs may hold a terminal's escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
