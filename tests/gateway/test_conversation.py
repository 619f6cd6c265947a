from hropedb.gateway.conversation import CONVERSATION_HEADER, conversation_of
from hropedb.traffic.request import Request


def name(*turns, system="Be brief.", headers=None, **fields):
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]
    body = {"messages": [{"role": "system", "content": system}, *messages], **fields}
    return conversation_of(Request(body), headers or {})


def test_every_turn_has_the_name_of_the_opening():
    first = name("<doc>a</doc>\n<doc>b</doc>\nQuestion: Why?\nAnswer:")
    assert first == name("Why?", "So.", "<doc>c</doc>\nAnd?", system="It is noon.")
    assert first == name([{"type": "text", "text": "Why?", "cache_control": {"type": "ephemeral"}}])
    assert first == conversation_of(Request({"input": "Why?"}), {})


def test_other_openings_users_and_pictures_are_other_conversations():
    def picture(url):
        return [{"type": "text", "text": "Why?"}, {"type": "image_url", "image_url": {"url": url}}]

    names = [name("Why?"), name("How?"), name("Why?", user="ann"), name(picture("a"))]
    assert len({*names, name(picture("b"))}) == 5


def test_a_session_header_decides():
    one, two = {"x-session-id": "1"}, {"x-session-id": "2"}
    assert name("Why?", headers=one) == name("How?", headers=one) != name("Why?", headers=two)
    assert name("How?", headers={CONVERSATION_HEADER: name("Why?")}) == name("Why?")
