"""Every event that a run's journal can hold, grouped into modules by writer: a stage, or the gateway.

To add an event, define it in its writer's module and add it to the union at the end of that module. mypy then fails
until the fold handles the event, and the tests fail until `journal/routing.py` gives it a writer. When stages are fused
(run in one process, calling each other directly), the plan stage stores events on behalf of the parse, check, execute
and verify stages.
"""

# ruff: noqa: F403, F405
from interlock.contracts.events.base import *
from interlock.contracts.events.commit import *
from interlock.contracts.events.execute import *
from interlock.contracts.events.gateway import *
from interlock.contracts.events.parse_check import *
from interlock.contracts.events.plan import *
from interlock.contracts.events.plan_commands import *
from interlock.contracts.events.plan_threads import *
from interlock.contracts.events.upgrades import *
from interlock.contracts.events.verify import *

AnyPlanEvent = ProgressEvent | AnyCommand
InboxEvent = GatewayEvent | ParseCheckEvent | ExecuteEvent | VerifyEvent | CommitEvent | Failed | Throttled | SetAside
RunEvent = AnyPlanEvent | InboxEvent
