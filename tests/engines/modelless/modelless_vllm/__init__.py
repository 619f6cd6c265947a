"""A vLLM platform with no model: its token counts are vLLM's own, and its answers mean nothing.

It subclasses vLLM's internals, so it holds only for the release pinned in ../../vllm.mk.
"""


def platform_class():
    return "modelless_vllm.platform.ModellessPlatform"
