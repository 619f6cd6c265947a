"""The words and figures that the terminal and the HTML page both show."""

from hropedb.traffic.explain.report import Bill, Cause, Report

TITLES = {
    "volatile_text": "Text that varies stands before text that does not",
    "tool_order": "The same tools come in different orders",
    "tool_set": "Tools come and go",
    "key_order": "Equal JSON is spelled differently",
    "passage_order": "Known passages come in a new order",
    "context_before_history": "Text that changes each turn stands before the history",
    "history_rewritten": "Earlier turns are cut or edited",
    "settings": "A setting parts the cache",
    "unmarked": "The provider is not asked to cache the prefix",
    "below_minimum": "The shared prefix is too short for the provider",
    "expired": "The prefix comes back too late",
    "concurrent": "Requests come before their prefix is cached",
    "not_reported": "The engine misses a prefix that it has seen",
}
NO_CAUSE = "No cause of misses was found: what is not cached is new content."


def headline(report: Report) -> str:
    counted = f"counted by {report.tokenizer}" if report.tokenizer else "estimated"
    counted = "as the trace gives them" if report.tokens == "given" else counted
    requests = f"{report.requests:,} request{'s' * (report.requests != 1)}"
    return f"{requests}, {report.prompt_tokens:,} prompt tokens ({counted})"


def hit_rates(report: Report) -> list[tuple[str, float, str]]:
    """Each rate's name, its share of the prompt tokens, and what it means."""
    total = max(report.prompt_tokens, 1)
    rates = [
        ("As sent", report.cached_tokens / total, "in an ideal cache"),
        ("Attainable", report.attainable_cached_tokens / total, "with the prompts mended"),
    ]
    if hosted := sum(bill.prompt_tokens for bill in report.bills):
        read = sum(bill.read_tokens for bill in report.bills)
        rates.append(("Hosted", read / hosted, "as sent, by the provider's rules"))
    if report.reported_cached_tokens is not None:
        share = report.reported_cached_tokens / max(report.reported_prompt_tokens or 0, 1)
        rates.append(("Reported", share, "by the engine's own count"))
    return rates


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if abs(amount) >= 0.01 or not amount else f"${amount:.4f}"


def loss(cause: Cause, report: Report) -> str:
    share = cause.tokens_lost / max(report.prompt_tokens, 1)
    money = "" if cause.cost is None else f", {dollars(cause.cost)}"
    requests = f"{cause.requests:,} request{'s' * (cause.requests != 1)}"
    return f"{cause.tokens_lost:,} tokens ({share:.1%}){money}, in {requests}"


def advice(cause: Cause) -> str:
    if not cause.behind:
        return cause.fix
    return f"{cause.fix} It gains little until {' and '.join(cause.behind)} is fixed too."


def billed(bill: Bill) -> str:
    verdict = "would pay" if bill.longer_lifetime_pays else "would not pay"
    longer = f"A lifetime of {bill.longer_lifetime} {verdict}"
    if bill.cost is None:
        counts = f"{bill.read_tokens:,} tokens read from the cache, {bill.written_tokens:,} written"
        return f"{bill.model}: {counts}. {longer}."
    plain, other = bill.cost_without_cache or 0, bill.cost_with_longer_lifetime or 0
    return (
        f"{bill.model}: input costs {dollars(bill.cost)} by {bill.provider}'s rules, against "
        f"{dollars(plain)} with no cache. {longer}: {dollars(other)}."
    )


def size(tokens: int) -> str:
    """A power of two, such as 64K."""
    power = min((tokens.bit_length() - 1) // 10, 3)
    return f"{tokens >> 10 * power}{('', 'K', 'M', 'G')[power]}"


def visible(text: str) -> str:
    """Spells out what can't be seen, such as line ends and marks of direction."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
