"""Lists everything public. `python -m tests.release.surface` adds what is new to surface.txt."""

import inspect
from importlib import import_module
from pathlib import Path

from hropedb.cli.app import app
from hropedb.sdk.inputs import WriteOptions
from hropedb.sdk.transaction import TransactionBranch, TransactionChat
from tests.engines.servers import llama_server
from tests.release import outputs

LISTING = Path(__file__).with_name("surface.txt")
MODULES = [
    "",
    ".aio",
    ".export",
    ".integrations.fsspec",
    ".integrations.langgraph",
    ".integrations.langchain",
    ".integrations.openai_agents",
]
MADE_BY_USERS = {
    "Engine",
    "FileFormat",
    "HropeFileSystem",
    "HropeChatMessageHistory",
    "HropeSaver",
    "HropeSession",
    "HropeStore",
    "OnlinePlanner",
    "Rope",
    "Template",
}


def parameters(name, function):
    """A line for each, with its place if it can be given by position."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(given):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({place}: {parameter.name})"
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}=)"


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("hropedb")]
    names = {n for base in ours for n in (*vars(base), *inspect.get_annotations(base))}
    for member in (n for n in names if not n.startswith("_")):
        yield f"{name}.{member}"
        # An asyncio class has the arguments of its blocking twin, which tests/aio checks.
        if inspect.isfunction(getattr(cls, member, None)) and ".aio." not in name:
            yield from parameters(f"{name}.{member}", getattr(cls, member))
    if cls.__name__ in MADE_BY_USERS:
        yield from parameters(name, cls.__init__)


def python_names():
    yield from ["hropedb.__version__"] if hasattr(import_module("hropedb"), "__version__") else []
    yield from (f"write option {option}" for option in WriteOptions.__annotations__)
    yield from members("hropedb.Transaction.branch()", TransactionBranch)
    yield from members("hropedb.Transaction.chat()", TransactionChat)
    for module in (import_module(f"hropedb{suffix}") for suffix in MODULES):
        for public in module.__all__:
            name, value = f"{module.__name__}.{public}", getattr(module, public)
            yield name
            yield from (members if inspect.isclass(value) else parameters)(name, value)


def command_line(name, command):
    yield name
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield from (f"{name} argument {place}" for place in range(len(arguments)))
    for option in (p for p in command.params if p not in arguments):
        yield from (f"{name} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for sub in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from command_line(f"{name} {sub}", command.get_command(None, sub))


def current():
    return {
        *python_names(),
        *command_line("hropedb", app),
        *outputs.server_outputs(),
        *outputs.json_keys(outputs.COMMANDS),
        *outputs.error_codes(),
        *outputs.catalog_views(),
    }


def current_with_engine():
    """What only the commands that talk to an engine print."""
    with llama_server() as server:
        return set(filter(needs_engine, outputs.json_keys(outputs.ENGINE_COMMANDS, url=server.url)))


def needs_engine(line):
    return line.startswith(("hropedb run --json key", "hropedb warm --json key"))


def listed():
    return set(LISTING.read_text().splitlines())


if __name__ == "__main__":
    everything = listed() | current() | current_with_engine()
    LISTING.write_text("".join(f"{line}\n" for line in sorted(everything)))
