"""Reading a page as a browser would."""

from html.parser import HTMLParser

HOSTILE = '<script>alert(1)</script>"><img src=x onerror=y>{{7*7}}[red]\x1b[2J\u202e\udc80'
SHOWN = HOSTILE.removesuffix("\x1b[2J\u202e\udc80") + r"\x1b[2J\u202e\udc80"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data

    @property
    def inert(self):
        """It runs nothing and fetches nothing."""
        active = {"script", "img", "link", "iframe", "src", "href", "onerror"}
        return not active & {*self.tags, *self.attributes} and "url(" not in self.text
