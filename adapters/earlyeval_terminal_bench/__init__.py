from earlyeval_adapter.adapter import Adapter

adapter = Adapter(name="terminal-bench")
