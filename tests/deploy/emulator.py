"""Runs ministack, and has it deliver a stream's batch again if the function lists failed records.

ministack ignores that list, and moves past the records. A test would then lose a change whenever a function asks
for one again, as it may while a view is switched.
"""

import runpy
from typing import Any

from ministack.services import lambda_svc

execute = lambda_svc._execute_function


def execute_or_fail_the_batch(func: dict[str, Any], event: Any) -> dict[str, Any]:
    result = execute(func, event)
    records = event.get("Records") if isinstance(event, dict) else None
    reply = result.get("body")
    if records and "dynamodb" in records[0] and isinstance(reply, dict) and reply.get("batchItemFailures"):
        return result | {"error": True}
    return result


lambda_svc._execute_function = execute_or_fail_the_batch
runpy.run_module("ministack", run_name="__main__")
