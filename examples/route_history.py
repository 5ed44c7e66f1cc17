"""Send a history's prompts through a running worker, and report each chosen model's outcome back as a signal.

python examples/route_history.py HISTORY
"""

import random
import sys
import time
from collections import deque
from statistics import fmean

from signalbox import Client
from signalbox.history import read_history

IN_FLIGHT = 128

rows = read_history(sys.argv[1])  # Each needs every model's quality and cost.
random.Random(0).shuffle(rows)
earned, waiting = [], deque()

with Client.from_env() as client:
    started = time.perf_counter()
    for number, row in enumerate(rows, 1):
        waiting.append((row, client.submit({"id": str(number), "prompt": row.prompt})))
        while len(waiting) > (IN_FLIGHT if number < len(rows) else 0):
            asked, future = waiting.popleft()
            decision = future.result(60)
            earned.append(outcome := asked.outcomes[decision.model])
            about = {"id": f"s{decision.request_id}", "request_id": decision.request_id, "model": decision.model}
            client.observe(about | {"quality": outcome.quality, "cost_usd": outcome.cost_usd})
    seconds = time.perf_counter() - started

best = max(rows[0].outcomes, key=lambda model: fmean(row.outcomes[model].quality for row in rows))
print(f"{len(rows):,} requests at {len(rows) / seconds:,.0f} a second")
for name, outcomes in ("routed", earned), (best, [row.outcomes[best] for row in rows]):
    quality, cost = fmean(o.quality for o in outcomes), fmean(o.cost_usd for o in outcomes)
    print(f"{name}: quality {quality:.3f}, ${1000 * cost:.3f} for 1,000")
