"""Signing in and out, and the files that every page loads."""

from functools import cache
from hashlib import sha256
from importlib.resources import files

from starlette.responses import RedirectResponse, Response

from hropedb.errors import AccessError
from hropedb_server.console.page import Pages, cookie_name
from hropedb_server.console.rendering import ROOT, go_to, render
from hropedb_server.http.call import Call

pages = Pages()

_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


@pages.add("GET", "/", None, False)
@pages.add("GET", ROOT.removesuffix("/"), None, False)
async def enter(call: Call) -> Response:
    return go_to()


@pages.post("sign-in", None)
async def sign_in(call: Call, secret: str, then: str = ROOT) -> Response:
    then = then if then.startswith(ROOT) else ROOT
    try:
        token = await call.worker.authenticator.identify(call.headers | {"x-hropedb-token": secret})
    except AccessError:
        return render(None, "sign_in", 401, then=then, is_wrong=True)
    response = RedirectResponse(then, 303)
    if token.id:
        is_secure = call.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            cookie_name(call), secret.strip(), path=ROOT, secure=is_secure, httponly=True
        )
    return response


@pages.post("sign-out", None)
async def sign_out(call: Call) -> Response:
    response = go_to()
    response.delete_cookie(cookie_name(call), path=ROOT)
    response.headers["clear-site-data"] = '"cache"'
    return response


@cache
def _static(name: str) -> tuple[bytes, str]:
    content = files(__package__).joinpath("static", name).read_bytes()
    return content, sha256(content).hexdigest()[:16]


async def static_file(call: Call) -> Response:
    content, etag = _static(name := call.path.removeprefix(ROOT))
    headers = {"etag": f'"{etag}"', "cache-control": "no-cache"}
    if call.has_etag(etag):
        return Response(None, 304, headers)
    return Response(content, 200, headers, _STATIC[name])


for _name in _STATIC:
    pages.get(_name, None)(static_file)
