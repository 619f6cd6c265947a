"""What snapshots share, and how they differ."""

from typing import Annotated, NotRequired

from typing_extensions import TypedDict

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.protocol import wire
from hropedb.protocol.wire import Json
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.routes import schemas

routes = Routes("Comparisons")


class Pair(schemas.Body):
    a: schemas.Place
    b: schemas.Place
    unit: NotRequired[schemas.Unit | None]


class PairInBlocks(Pair):
    block_size: NotRequired[schemas.BlockSize]


class Difference(TypedDict):
    edits: list[schemas.Edit]


class Wanted(schemas.Body, total=False):
    """Either `content`, or the snapshot that it is `like`."""

    content: schemas.Value
    like: schemas.Place
    prefix: str
    block_size: schemas.BlockSize


class Match(TypedDict):
    doc: str
    branch: str
    length: int
    snapshot: str


class BestMatch(TypedDict):
    match: Match | None


class Heads(schemas.Body):
    heads: Annotated[schemas.Items[schemas.Place], schemas.at_most(limits.HEADS_PER_HTTP_TREE)]
    block_size: NotRequired[schemas.BlockSize]


class PrefixTree(TypedDict):
    """`order` visits the snapshots depth first. `shared` and `prefixes` follow that order.

    They give the length and the fingerprint of what each has in common with the one before.
    """

    snapshots: list[schemas.Snapshot]
    order: list[int]
    shared: list[int]
    prefixes: list[str]


@routes.add("POST", "/v1/lcp", "read", answers=schemas.Length)
def lcp(call: Call, body: PairInBlocks) -> Json:
    """The length of two snapshots' longest common prefix."""
    length = call.service.lcp(
        wire.decode_at(body["a"]), wire.decode_at(body["b"]), body.get("unit")
    )
    return {"length": length - length % body.get("block_size", 1)}


@routes.add("POST", "/v1/diff", "read", answers=Difference, is_slow=True)
def diff(call: Call, body: Pair) -> Json:
    """The edits that turn `a` into `b`."""
    found = call.service.diff(
        wire.decode_at(body["a"]), wire.decode_at(body["b"]), body.get("unit")
    )
    return {"edits": [edit._asdict() for edit in found]}


@routes.add("POST", "/v1/match", "read", answers=BestMatch)
def match(call: Call, body: Wanted) -> Json:
    """The branch head that shares the longest prefix with some content."""
    if ("content" in body) == ("like" in body):
        raise InvalidInputError("give either `content` or `like`")
    wanted = (
        wire.decode_at(body["like"]) if "like" in body else wire.decode_content(body["content"])
    )
    if (found := call.service.match(wanted, body.get("prefix", ""))) is None:
        return {"match": None}
    length = found.length - found.length % body.get("block_size", 1)
    return {"match": found._replace(length=length)._asdict()}


@routes.add("POST", "/v1/prefix-tree", "read", answers=PrefixTree, is_slow=True)
def prefix_tree(call: Call, body: Heads) -> Json:
    """The prefixes that snapshots share, and the order that visits them depth first."""
    found = call.service.sort(list(map(wire.decode_at, body["heads"])), body.get("block_size", 1))
    tree = found._asdict()
    return {"snapshots": list(map(wire.encode_record, tree.pop("records"))), **tree}
