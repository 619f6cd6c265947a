"""A LangGraph checkpointer: `builder.compile(checkpointer=HropeSaver(FOLDER_OR_URL))`."""

from hropedb.integrations.langgraph.saver import HropeSaver

__all__ = ["HropeSaver"]
