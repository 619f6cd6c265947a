"""Every limit, named once. docs/limits.md lists them."""

from typing import NamedTuple

from hropedb.errors import LimitError


class Limit(NamedTuple):
    name: str
    most: int

    def check(self, value: int) -> None:
        if value > self.most:
            raise self.error(value)

    def error(self, value: int | None = None) -> LimitError:
        got = "" if value is None else f", and this is {value:,}"
        return LimitError(f"the limit {self.name} is {self.most:,}{got}")


NAME_BYTES = Limit("name_bytes", 1024)
DOCUMENT_BYTES = Limit("document_bytes", 64 << 30)
BODY_BYTES = Limit("body_bytes", 64 << 20)
NESTING_DEPTH = Limit("nesting_depth", 64)
META_BYTES = Limit("meta_bytes", 64 << 10)
MESSAGE_BYTES = Limit("message_bytes", 64 << 10)
EDITS_PER_CALL = Limit("edits_per_call", 1_000_000)
DIFF_BYTES = Limit("diff_bytes", 1 << 30)
OPERATIONS_PER_COMMIT = Limit("operations_per_commit", 100_000)
ATTRS_PER_DOCUMENT = Limit("attrs_per_document", 256)
LABELS_PER_DOCUMENT = Limit("labels_per_document", 256)
PREFIXES_PER_PROTECTED_LABEL = Limit("prefixes_per_protected_label", 10_000)
QUOTAS_PER_STORE = Limit("quotas_per_store", 10_000)
TREE_FILES = Limit("tree_files", 1_000_000)
PATH_BYTES = Limit("path_bytes", 4095)
TREE_PAGE_FILES = Limit("tree_page_files", 100_000)
TREE_PAGE_BYTES = Limit("tree_page_bytes", 16 << 20)
PAGE_ITEMS = Limit("page_items", 1000)
SYNC_ITEMS = Limit("sync_items", 10_000)
SYNC_MESSAGE_BYTES = Limit("sync_message_bytes", 16 << 20)
CLOCK_SKEW_SECONDS = Limit("clock_skew_seconds", 24 * 3600)
CHUNKS_PER_REQUEST = Limit("chunks_per_request", 1024)
REQUESTS_PER_PLAN = Limit("requests_per_plan", 2_000_000)
REQUESTS_PER_HTTP_PLAN = Limit("requests_per_http_plan", 100_000)
CHUNK_TOKENS = Limit("chunk_tokens", 2**31 - 1)
EXACT_REQUESTS = Limit("exact_requests", 20)
ONLINE_TRIE_NODES = Limit("online_trie_nodes", 1 << 20)
PROMPT_CHARACTERS = Limit("prompt_characters", 64 << 20)
TEMPLATE_CHARACTERS = Limit("template_characters", 64 << 10)
HTTP_EXPORT_CHARACTERS = Limit("http_export_characters", 64 << 20)
REQUESTS_PER_LOG = Limit("requests_per_log", 2_000_000)
DISTINCT_LOG_CHARACTERS = Limit("distinct_log_characters", 4 << 30)
GATEWAY_WAIT_MS = Limit("gateway_wait_ms", 100)
RECORDED_ANSWER_BYTES = Limit("recorded_answer_bytes", 16 << 20)
RECORDING_QUEUE_BYTES = Limit("recording_queue_bytes", 128 << 20)
KNOWN_PASSAGES = Limit("known_passages", 2_000_000)
PASSAGE_BYTES = Limit("passage_bytes", 1 << 20)
LAYOUT_IDLE_DAYS = Limit("layout_idle_days", 30)
HISTORY_IDLE_DAYS = Limit("history_idle_days", 7)
GATEWAY_LESSONS = Limit("gateway_lessons", 4096)
BODY_VALUES = Limit("body_values", 8_000_000)
HEADER_BYTES = Limit("header_bytes", 60 << 10)
ANSWER_BYTES = Limit("answer_bytes", 64 << 20)
CONFLICT_BYTES = Limit("conflict_bytes", 16 << 20)
HEADS_PER_HTTP_TREE = Limit("heads_per_http_tree", 100_000)
PATTERN_BYTES = Limit("pattern_bytes", 1024)
PATTERN_STATES = Limit("pattern_states", 5000)
CONTEXT_LINES = Limit("context_lines", 100)
MCP_ANSWER_BYTES = Limit("mcp_answer_bytes", 20_000)
MCP_FILE_BYTES = Limit("mcp_file_bytes", 256 << 20)
MEMORY_CACHE_BYTES = Limit("memory_cache_bytes", 256 << 20)
SEARCHED_LINE_BYTES = Limit("searched_line_bytes", 64 << 20)
