"""The store as a whole: its size, its replicas, and upkeep."""

from typing import Literal

from starlette.responses import Response

from hropedb_server.console import pending
from hropedb_server.console.page import Pages
from hropedb_server.console.rendering import render
from hropedb_server.http.call import Call

pages = Pages()

Chore = Literal["estimate", "gc", "verify", "compact"]

_STATS_SECONDS = 5


@pages.get("store")
def store(call: Call) -> Response:
    worker, is_whole = call.worker, not call.token.prefix
    return render(
        call,
        "store",
        stats=pending.result_of(call, "stats", call.db.stats, _STATS_SECONDS),
        rules=call.db.retention(),
        quotas=call.db.quotas(),
        replicas=is_whole and worker.settings.engines and list(worker.gateway.replicas.values()),
        is_whole=is_whole,
        gc_hours=worker.settings.gc_hours,
    )


@pages.get("upkeep", "admin")
def ask_for_upkeep(call: Call, chore: Chore) -> Response:
    return render(call, "upkeep", chore=chore, is_done=False)


@pages.post("upkeep", "admin")
def upkeep(call: Call, chore: Chore) -> Response:
    db, report = call.db, None
    if chore == "compact":
        db.compact()
    else:
        report = db.verify() if chore == "verify" else db.gc(dry_run=chore == "estimate")
    return render(call, "upkeep", chore=chore, is_done=True, report=report)
