"""For LangGraph: `builder.compile(checkpointer=HropeSaver(db), store=HropeStore(db))`."""

from hropedb.extras import needs_extra

with needs_extra("langgraph"):
    from hropedb.integrations.langgraph.saver import HropeSaver
    from hropedb.integrations.langgraph.store import HropeStore

__all__ = ["HropeSaver", "HropeStore"]
