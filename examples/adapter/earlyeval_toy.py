"""A whole adapter: it reads the toy harness's logs, and stops its runs under `earlyeval run`."""

import json

from earlyeval_adapter import Adapter, Call, Run, Source, Step


def step_of(turn):
    """One translation serves both saved and live runs."""
    return Step(calls=[Call("guess", {"number": turn["guess"]})], observation=turn["answer"])


def find(path):
    return Source(path, path.parent, read) if path.name.endswith(".toy.json") else None


def read(path):
    log = json.loads(path.read_bytes())
    steps = tuple(map(step_of, log["turns"]))
    run = Run(task=log["task"], run=log["task"], resolved=log["passed"], steps=steps)
    yield run.stamped(log.get("earlyeval"))


def hook():
    from toy_harness import Episode

    from earlyeval_adapter.hosts import launched

    run, turn, save = Episode.run, Episode.turn, Episode.save

    def watched_run(self):
        sweep = launched().sweep(host="toy", folder=self.folder)
        self.watch = sweep.watch(self.task, run=self.task)
        if self.watch.stopped:  # skipped: leave a result, and start nothing
            self.log["passed"] = False
            self.save()
            return self.log
        return run(self)

    def watched_turn(self):
        turn(self)
        with self.watch.guard("turn"):
            self.done |= self.watch.feed(step_of(self.log["turns"][-1]), last=self.done).stop

    def watched_save(self):
        self.watch.grade(self.log["passed"])
        self.log["earlyeval"] = self.watch.stamp()
        save(self)

    Episode.run, Episode.turn, Episode.save = watched_run, watched_turn, watched_save


adapter = Adapter(name="toy", find=find, hooks={"toy_harness": "earlyeval_toy:hook"})
