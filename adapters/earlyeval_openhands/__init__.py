"""Early stopping for OpenHands: the SDK, the V0 controller and the benchmarks' runners."""

from earlyeval_adapter.adapter import Adapter
from earlyeval_openhands.logs import find

adapter = Adapter(name="openhands", find=find)
