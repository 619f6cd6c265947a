"""Protected labels, the token of each write, and the new calls as plain REST."""

from contextlib import ExitStack
from datetime import timedelta

import httpx
import pytest

import hropedb
from hropedb import AccessError, LimitError, SyncConflictError
from hropedb_server.auth import tokens
from tests.backends.http import serving

pytestmark = pytest.mark.slow

GRANTS = {
    "admin": ("admin", "team", "", ()),
    "editor": ("write", "team", "", ()),
    "deployer": ("read", "team", "", ["production"]),
}


class Team:
    """A connection for each token, by its name in `GRANTS`."""

    def __init__(self, embedded, url, stack):
        self.url, self.ids, self.secrets = url, {}, {}
        for name, grant in GRANTS.items():
            token, self.secrets[name] = tokens.create(embedded._service.backend, *grant)
            self.ids[name] = token.id
            setattr(self, name, stack.enter_context(hropedb.connect(url, token=self.secrets[name])))


@pytest.fixture
def team(embedded, folder):
    tokens.create(embedded._service.backend, "read")
    for name in ("team/p", "team", "team2/p"):
        embedded.put(name, "v1")
    with serving(folder) as url, ExitStack() as stack:
        yield Team(embedded, url, stack)


def test_moving_a_protected_label_is_a_right_of_its_own(team, embedded):
    team.admin.protect_label("production", prefix="team/")
    embedded.protect_label("production", prefix="team2/")
    assert team.editor.protected_labels() == {"production": ["team/"]}
    for refused in (
        lambda: team.editor.label("team/p", "production"),
        lambda: team.editor.branch("team/p").tag("production"),
        lambda: team.editor.put("team/new", "", branch="production"),
        lambda: team.editor.protect_label("production", prefix="team/", protected=False),
        lambda: team.admin.protect_label("production"),
        lambda: team.deployer.label("team/p", "staging"),
        lambda: team.deployer.label("team2/p", "production"),
        lambda: team.deployer.put("team/p", "v2"),
    ):
        with pytest.raises(AccessError):
            refused()
    first = team.deployer.label("team/p", "production", idempotency_key="once")
    assert team.deployer.label("team/p", "production", idempotency_key="once") == first
    team.editor.label("team/p", "staging", at=team.editor.put("team/p", "v2"))
    team.editor.delete("team/p")
    assert team.editor.checkout("team/p", "production") == first
    team.editor.restore("team/p")
    team.admin.label("team/p", "production")
    team.admin.protect_label("production", prefix="team/", protected=False)
    team.editor.label("team/p", "production")
    moved_by = [move.token for move in team.editor.moves("team/p", "production")]
    assert moved_by == [team.ids[name] for name in ("editor", "admin", "deployer")]


@pytest.mark.parametrize("sort", ["label", "tag"])
def test_a_push_does_not_get_around_it(team, tmp_path, sort):
    team.admin.protect_label("production", prefix="team/")
    with hropedb.connect(tmp_path / "laptop") as laptop:
        main = laptop.create("team/q", "x")
        laptop.label("team/q", "production") if sort == "label" else main.tag("production")
        with pytest.raises(SyncConflictError, match="protected label"):
            laptop.push(team.editor)
        laptop.push(team.admin)
    assert team.admin.checkout("team/q").written_by() == team.ids["editor"]
    assert next(team.admin.moves("team/q", "production")).token == team.ids["admin"]


def test_each_write_has_its_token_beside_the_author_that_it_claims(team, embedded):
    position = list(embedded.changes())[-1].position
    snapshot = team.editor.append("team/p", "!", author="the admin")
    team.admin.branch("team/p").fork("side").delete()
    team.editor.set_attrs("team/p", {"n": 1})
    expected = [team.ids[name] for name in ("editor", "admin", "admin", "editor")]
    assert [move.token for move in team.editor.changes(position, attrs=True)] == expected
    embedded.append("team/p", "?")
    embedded.set_retention(undo_window=timedelta(0))
    embedded.gc()
    assert (snapshot.author, snapshot.written_by()) == ("the admin", team.ids["editor"])
    assert team.editor.branch("team/p").written_by() is None


def test_listing_and_erasing_stay_within_the_prefix(team, embedded):
    assert team.editor.docs(order="-updated") == ["team", "team/p"]
    for refused in (lambda: team.editor.erase("team/"), lambda: team.admin.erase("team2")):
        with pytest.raises(AccessError):
            refused()
    embedded.erase("team2")
    assert team.admin.erase("team").documents == ["team", "team/p"]
    assert [move.doc for move in team.editor.watch(after=0, timeout=0)] == ["team", "team/p"]


def test_plain_rest(team):
    headers = {"authorization": f"Bearer {team.secrets['admin']}"}
    with httpx.Client(base_url=f"{team.url}/v1", headers=headers, trust_env=False) as api:
        assert api.post("/attrs/team/p", json={"attrs": {"status": "open"}}).status_code == 204
        assert api.get("/attrs/team/p").json() == {"attrs": {"status": "open"}}
        asked = {"where": '{"status": "open"}', "order": "-updated"}
        [entry] = api.get("/listing", params=asked).json()["items"]
        assert (entry["name"], entry["attrs"]) == ("team/p", {"status": "open"})
        assert api.get("/docs", params=asked).json()["items"] == [
            {"name": "team/p", "kind": "text"}
        ]
        moved = api.post("/labels/team/p", json={"name": "live", "at": "main~0"})
        stale = api.post("/labels/team/p", json={"name": "live"}, headers={"if-match": "0" * 64})
        assert (moved.status_code, stale.status_code) == (200, 412)
        assert api.get("/labels/team/p").json() == api.get("/tags/team/p").json()
        forged = {"op": "label", "doc": "team/p", "name": "live", "caller": ["x", True, []]}
        assert api.post("/batch", json={"operations": [forged]}).status_code == 400
        assert api.post("/erase", json={"prefix": "team/"}).json()["items"] == ["team/p"]
        assert api.post("/erase", json={"prefix": ""}).status_code == 400


def test_the_prefixes_of_one_protected_label_are_limited(embedded, monkeypatch):
    limit = hropedb.limits.PREFIXES_PER_PROTECTED_LABEL._replace(most=1)
    monkeypatch.setattr(hropedb.limits, "PREFIXES_PER_PROTECTED_LABEL", limit)
    embedded.protect_label("live", prefix="a/")
    with pytest.raises(LimitError, match="prefixes_per_protected_label"):
        embedded.protect_label("live", prefix="b/")
