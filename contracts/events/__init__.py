"""Every event that a run's journal can hold, in one module for each writer.

To add an event, define it in its writer's module and add it to the union at the end of that module. mypy then fails
until the fold handles the event, and the tests fail until `journal/routing.py` gives it a writer. Where stages are
fused, plan stores the events of parse, check, execute and verify for them.
"""

# ruff: noqa: F403, F405
from interlock.contracts.events.base import *
from interlock.contracts.events.commit import *
from interlock.contracts.events.execute import *
from interlock.contracts.events.gateway import *
from interlock.contracts.events.parse_check import *
from interlock.contracts.events.plan import *
from interlock.contracts.events.plan_commands import *
from interlock.contracts.events.verify import *

AnyPlanEvent = ProgressEvent | AnyCommand
InboxEvent = GatewayEvent | ParseCheckEvent | ExecuteEvent | VerifyEvent | CommitEvent | Failed | SetAside
RunEvent = AnyPlanEvent | InboxEvent
