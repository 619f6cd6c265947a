"""Question answering as LlamaIndex's users write it. It knows nothing of hropedb."""

import json
import sys
from datetime import datetime

from llama_index.core import Settings
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai_like import OpenAILike

Settings.tokenizer = str.split  # only sizes the context window; the default may be downloaded


class Found(BaseRetriever):
    def __init__(self, passages):
        super().__init__()
        self.passages = passages

    def _retrieve(self, query_bundle):
        nodes = [TextNode(text=p["text"], metadata={"source": p["id"]}) for p in self.passages]
        return [NodeWithScore(node=node, score=1 / rank) for rank, node in enumerate(nodes, 1)]


def query_engine(llm, job, retriever, question, history):
    return RetrieverQueryEngine.from_args(retriever, llm).query(question)


def citations(llm, job, retriever, question, history):
    return CitationQueryEngine(retriever, llm, citation_chunk_size=8192).query(question)


def context_chat(llm, job, retriever, question, history):
    system = job.get("system", "").format(now=datetime.now().isoformat()) or None
    engine = ContextChatEngine.from_defaults(retriever, llm=llm, system_prompt=system)
    return engine.chat(question, list(history))


def context_last_chat(llm, job, retriever, question, history):
    """A chat that puts the passages after the newest question, where they break no prefix."""
    context = "\n\n".join(found.get_content("llm") for found in retriever.retrieve(question))
    newest = ChatMessage(f"{question}\n\n{context}")
    return llm.chat([ChatMessage(job["system"], role="system"), *history, newest]).message.content


STYLES = {
    "query_engine": query_engine,
    "citations": citations,
    "chat": context_chat,
    "context_last_chat": context_last_chat,
}

for job in json.load(sys.stdin):
    llm = OpenAILike(
        model="tiny",
        api_base=job["url"] + "/v1",
        api_key=job.get("key", "none"),
        is_chat_model=True,
        context_window=32768,
        temperature=0,
        max_tokens=job.get("max_tokens", 1),
        max_retries=0,
    )
    for conversation in job["conversations"]:
        history = []
        for turn in conversation:
            retriever = Found(turn["passages"])
            answer = STYLES[job["style"]](llm, job, retriever, turn["question"], history)
            answer = ChatMessage(turn.get("answer", str(answer)), role="assistant")
            history += [ChatMessage(turn["question"]), answer]
