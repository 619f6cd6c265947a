"""Writes the pages of this folder from the docstrings, with griffe2md. `make reference` runs it."""

import re
from importlib import import_module
from pathlib import Path

import griffe
import griffe2md

FOLDER = Path(__file__).parent
PAGES = {
    "hropedb": ["hropedb"],
    "export": ["hropedb.export"],
    "integrations": [
        f"hropedb.integrations.{name}"
        for name in ("fsspec", "langgraph", "langchain", "openai_agents")
    ],
}
GIVEN_BY_CALLS = {"Branch", "BranchPrompts", "Chat", "Database", "Plan", "Prompts", "Snapshot"}
GIVEN_BY_CALLS |= {"Transaction", "Tree"}
CONFIG = griffe2md.default_config | {
    "summary": False,
    "show_bases": False,
    "show_if_no_docstring": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_object_full_path": False,
    "show_signature_annotations": True,
    "docstring_options": {},
}


def as_users_see_it(cls, options):
    """With each option of a write spelled out, as `help()` has it, and no private constructor."""
    if cls.name in GIVEN_BY_CALLS:
        del cls["__init__"]
    for member in cls.all_members.values():
        if member.is_function and "Unpack[WriteOptions]" in member.signature():
            del member.parameters["options"]
            for name, option in options.attributes.items():
                kind = griffe.ParameterKind.keyword_only
                member.parameters.add(
                    griffe.Parameter(name, annotation=option.annotation, kind=kind, default="None")
                )


def pages():
    package = griffe.load("hropedb", search_paths=[FOLDER.parents[2]])
    for page, modules in PAGES.items():
        parts = []
        for module in modules:
            parts.append(f"# `{module}`\n\n<!-- Made by generate.py, from the docstrings. -->")
            public = import_module(module)
            for name in sorted(public.__all__, key=lambda name: (name[0].isupper(), name)):
                value = getattr(public, name)
                found = package[f"{value.__module__}.{value.__name__}".removeprefix("hropedb.")]
                if found.is_class:
                    as_users_see_it(found, package["sdk.inputs.WriteOptions"])
                text = griffe2md.render_object_docs(found, CONFIG, format_md=True).strip()
                # What the writes' type variables stand for in this class
                results = ("None", "Branch") if name == "Transaction" else ("Snapshot", "Branch")
                for variable, result in zip("RB", results, strict=True):
                    text = text.replace(f"-> {variable}\n", f"-> {result}\n")
                parts.append(text)
        # These are signatures, and no examples for the tests to run.
        text = re.sub(r"(?m)^```python$", "```py", "\n\n".join(parts))
        yield FOLDER / f"{page}.md", text + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
