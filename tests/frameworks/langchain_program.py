"""Question answering as LangChain's users write it. It knows nothing of hropedb."""

import json
import sys
from datetime import datetime

from langchain_classic.chains import (
    RetrievalQA,
    RetrievalQAWithSourcesChain,
    create_retrieval_chain,
)
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.retrievers import BaseRetriever
from langchain_openai import ChatOpenAI


class Found(BaseRetriever):
    passages: list[dict]

    def _get_relevant_documents(self, query):
        return [Document(each["text"], metadata={"source": each["id"]}) for each in self.passages]


def retrieval_qa(llm, job, retriever, question, history):
    return RetrievalQA.from_chain_type(llm, retriever=retriever).invoke(question)["result"]


def with_sources(llm, job, retriever, question, history):
    chain = RetrievalQAWithSourcesChain.from_chain_type(llm, retriever=retriever)
    return chain.invoke(question)["answer"]


def stuff(llm, job, retriever, question, history):
    """A job's `system` and `human` templates place `{context}`, `{input}` and `{now}`."""
    prompt = ChatPromptTemplate.from_messages(
        [
            ("system", job.get("system", "Answer from this context.\n\n{context}")),
            MessagesPlaceholder("history"),
            ("human", job.get("human", "{input}")),
        ]
    )
    chain = create_retrieval_chain(retriever, create_stuff_documents_chain(llm, prompt))
    values = {"input": question, "history": history, "now": datetime.now().isoformat()}
    return chain.invoke(values)["answer"]


def stuff_once(llm, job, retriever, question, history):
    return stuff(llm, job, retriever, question, [])


STYLES = {
    "retrieval_qa": retrieval_qa,
    "with_sources": with_sources,
    "stuff": stuff_once,
    "chat": stuff,
}

for job in json.load(sys.stdin):
    llm = ChatOpenAI(
        model="tiny",
        base_url=job["url"] + "/v1",
        api_key=job.get("key", "none"),
        temperature=0,
        max_tokens=job.get("max_tokens", 1),
        max_retries=0,
    )
    for conversation in job["conversations"]:
        history = []
        for turn in conversation:
            retriever = Found(passages=turn["passages"])
            answer = STYLES[job["style"]](llm, job, retriever, turn["question"], history)
            history += [("human", turn["question"]), ("ai", turn.get("answer", answer))]
