"""A model's chat template, from its files in Hugging Face's format."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from hropedb.engines.messages import Message
from hropedb.errors import InvalidInputError

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def chat_renderer(name: str, folder: Path) -> Callable[[Sequence[Message]], str] | None:
    """Renders the model's chat template in a sandbox, with what Transformers offers to one."""
    import jinja2.sandbox

    def read(file: str) -> str:
        return (folder / file).read_text("utf-8-sig") if (folder / file).is_file() else ""

    config = json.loads(read("tokenizer_config.json") or "{}")
    if not isinstance(config, dict):
        raise ValueError("tokenizer_config.json is not an object")
    source = (
        read("chat_template.jinja")
        or config.get("chat_template")
        or json.loads(read("chat_template.json") or "{}").get("chat_template")
    )
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not source:
        return None

    def refuse(reason: str) -> NoReturn:
        raise jinja2.TemplateError(reason)

    def to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = to_json
    sandbox.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    sandbox.globals |= {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    try:
        # `generation` blocks only mark what to train on.
        template = sandbox.from_string(_GENERATION_TAG.sub(r"\1\2with\3", source))
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of its chat template: {error.message}") from error

    def render(messages: Sequence[Message]) -> str:
        opens_turn = messages[-1]["role"] != "assistant"
        try:
            return template.render(
                messages=messages, tools=None, documents=None, add_generation_prompt=opens_turn
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise InvalidInputError(f"the chat template of {name} refuses: {error}") from error

    return render
