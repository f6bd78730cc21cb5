from types import SimpleNamespace as Bag


class AgentConfig:
    @staticmethod
    def from_dict(data):
        name = data["model"]["short_name"]
        return Bag(model=Bag(short_name=name), generation=Bag(reasoning=None), to_dict=lambda: name)
