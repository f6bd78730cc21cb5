"""A Terminus with a prompt template of its user's own."""

from pathlib import Path

from harbor.agents.terminus_2 import Terminus2


class Templated(Terminus2):
    def _get_prompt_template_path(self):
        return Path("template.txt")
