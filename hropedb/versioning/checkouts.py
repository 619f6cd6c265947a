"""The snapshot of one ref, now or at some time, in each of many documents."""

from contextlib import suppress

from hropedb.errors import NotFoundError
from hropedb.protocol.service import HeadsPage
from hropedb.protocol.times import encode_time
from hropedb.storage.records import Document, Record
from hropedb.versioning.as_of import ForgottenError
from hropedb.versioning.view import View


def check_out_each(
    view: View, docs: list[Document], ref: str, as_of_us: int | None, deleted_tags: bool
) -> HeadsPage:
    """A document that does not have the ref, or did not then, is passed over."""
    page = HeadsPage([], None, {})
    for doc in docs:
        try:
            page.items.append(view.resolve_in(doc, ref, as_of_us))
        except ForgottenError as error:
            page.left_out[doc.name] = str(error)
        except NotFoundError:
            tag = view.reader.ref(doc, ref) if deleted_tags and as_of_us is None else None
            if tag and tag.is_tag and not tag.snapshot:
                if record := _deleted_with_document(view, doc, ref, tag.time_us):
                    page.items.append(record)
                else:
                    when = encode_time(tag.time_us)
                    page.left_out[doc.name] = f"its tag {ref!r} was deleted at {when}"
    return page


def _deleted_with_document(view: View, doc: Document, tag: str, time_us: int) -> Record | None:
    """What the tag named, if `main` was deleted at the same moment."""
    with suppress(NotFoundError):
        view.find(doc, "main", time_us)
        return None
    with suppress(NotFoundError):
        view.find(doc, "main", time_us - 1)
        return view.find(doc, tag, time_us - 1)
    return None
