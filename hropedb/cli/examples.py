"""The store that `hropedb demo --console` shows: a travel agency's assistant, made up."""

import json
import random
from typing import Any

import hropedb
from hropedb.gateway.recording.exchange import Facts, document_name, to_content, to_note
from hropedb.protocol.operations import Write
from hropedb.storage.records import now_us
from hropedb.traffic.explain.pieces import common_length
from hropedb.traffic.request import Request
from hropedb.traffic.usage import Usage

_PROMPT = """You are the assistant of a travel agency.

Answer briefly.
Look a booking up before you say anything about it.
Never promise a refund.

Hand the conversation to a person if the customer asks twice.
"""
_CITIES = ["Lisbon", "Oslo", "Kyoto", "Quito", "Accra", "Perth", "Tunis", "Hanoi"]
_FARES = "\n".join(
    f"Rule {number}: a {fare} fare to {city} may be changed until {number % 9 + 1} days before "
    f"it leaves, for {number % 5 * 20} euros."
    for number, (city, fare) in enumerate(
        ((city, fare) for city in _CITIES for fare in ("basic", "plus", "flex", "group") * 2), 1
    )
)
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": what}}
    for name, what in (
        ("find_booking", "Finds a booking by its code"),
        ("search_flights", "Lists the flights between two cities on a day"),
        ("change_flight", "Moves a booking to another flight"),
    )
]


def _said(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def _prompt(db: hropedb.Database) -> None:
    main = db.create(doc := "prompts/support", _PROMPT, message="First draft")
    db.label(doc, "production")
    main.replace("Answer briefly.", "Answer in three sentences at most.", message="Set a length")
    main.tag("v1")
    warmer = main.fork("warmer")
    warmer.replace("You are the assistant", "You are the friendly assistant", message="Be warm")
    main.append("Give prices in the customer's currency.\n", message="Say which currency")
    main.merge(warmer, message="Merge warmer")
    db.label(doc, "production")
    strict = main.fork("strict")
    strict.replace("Never promise a refund.", "Never mention a refund.", message="Try silence")
    main.replace("Never promise a refund.", "Promise a refund only by the rules.", message="Allow")
    db.set_attrs(doc, {"team": "support", "model": "gpt-5"})
    db.put("policies/fares", _FARES + "\n", message="Import the fare rules")


def _conversation(db: hropedb.Database) -> None:
    chat = db.chat(doc := "chats/change-of-flight")
    call = {"id": "1", "function": {"name": "find_booking", "arguments": '{"code": "K7Q2"}'}}
    for message in (
        _said("system", _PROMPT),
        _said("user", "Can I move booking K7Q2 to Friday?"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        _said("tool", '{"to": "Lisbon", "fare": "plus", "day": "Thursday"}'),
        _said("assistant", "Yes. There are seats at 09:10 and 17:45, and the change is 40 euros."),
        _said("user", "The morning one, please."),
        _said("assistant", "Done: you now leave for Lisbon on Friday at 09:10."),
    ):
        chat.append([message])
    chat.fork("shorter", messages=4).append([_said("assistant", "Yes, for 40 euros. Which time?")])
    chat.fork("evening", messages=5).append(
        [_said("user", "The evening one."), _said("assistant", "Done: Friday at 17:45.")]
    )
    db.set_attrs(doc, {"status": "solved", "title": "Move a flight to Friday"})


def _workspace(db: hropedb.Database) -> None:
    tree = db.tree("workspaces/fare-checker")
    code = "def fee(fare):\n    return FEES[fare]\n"
    fees = 'FEES = {"basic": 80, "plus": 40}\n\n\n'
    tree.commit({"README.md": "# Fare checker\n", "src/fees.py": fees + code}, message="Start")
    test = 'from fees import fee\n\nassert fee("plus") == 40\n'
    tree.commit({"tests/test_fees.py": test}, author="agent", message="Add a test")
    mended = fees.replace("40}", '40, "flex": 0}') + code
    tree.commit({"src/fees.py": mended}, author="agent", message="Know the flex fare")


def _traffic(db: hropedb.Database) -> None:
    """A day of requests. The held-out ones have a clock at the top, and their tools unsorted."""
    dice, seen, writes = random.Random(0), [""], []
    for number in range(conversations := 72):
        time_us = now_us() - (conversations - number) * 1_150_000_000
        is_held_out, history = number % 3 == 1, []
        for turn in range(dice.randint(3, 6)):
            time_us += 40_000_000
            clock, city = (
                f"It is {number // 3:02}:{number % 3 * 20 + turn:02}.",
                dice.choice(_CITIES),
            )
            history.append(_said("user", f"What does it cost to change my flight to {city}?"))
            system = _said("system", f"{clock} " * is_held_out + _PROMPT + _FARES)
            tools = dice.sample(_TOOLS, 3) if is_held_out else _TOOLS
            body = {"model": "gpt-5", "tools": tools, "messages": [system, *history]}
            text = "".join(part.text for part in Request(body).parts)
            shared = max(common_length(text, earlier) for earlier in seen[-30:]) // 4 // 128 * 128
            usage = Usage(len(text) // 4, shared if shared >= 1024 else 0, None, 20)
            seen.append(text)
            history.append(_said("assistant", f"To {city} it is {dice.randint(1, 4) * 20} euros."))
            sent, answer = json.dumps(body).encode(), json.dumps(history[-1]).encode()
            wait_ms = 150 + (usage.prompt_tokens - (usage.cached_tokens or 0)) // 5
            facts = Facts(
                *(time_us, "/v1/chat/completions", "gpt-5", 200, "served", "", ""),
                *(is_held_out, usage, wait_ms, wait_ms + 400, len(sent), len(answer)),
            )
            doc = document_name("traffic", f"customer-{number % 9}", "", f"visit-{number}")
            content = to_content(sent, answer, None, None)
            writes.append(
                Write(doc, "main", None, to_note(facts, ""), content=content, kind="text")
            )
    db._service.commit(writes)


def fill(db: hropedb.Database) -> None:
    for part in (_traffic, _workspace, _conversation, _prompt):
        part(db)
