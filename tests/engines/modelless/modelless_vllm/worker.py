import torch
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

ANSWER_TOKEN = 1000
CACHE_TOKENS = 8_000_000  # nothing is allocated; --num-gpu-blocks-override makes it smaller
BYTES_PER_TOKEN = 4  # a key and a value of one float16 each


class ModellessWorker(WorkerBase):
    """Counts down each request's prompt as it is scheduled, then answers with one fixed token."""

    def init_device(self):
        self.unread = {}

    def execute_model(self, scheduler_output):
        for finished in scheduler_output.finished_req_ids:
            self.unread.pop(finished, None)
        for new in scheduler_output.scheduled_new_reqs:
            prompt = new.prefill_token_ids or new.prompt_token_ids
            self.unread[new.req_id] = len(prompt) - new.num_computed_tokens
        output = ModelRunnerOutput(req_ids=[])
        for request, tokens in scheduler_output.num_scheduled_tokens.items():
            self.unread[request] -= tokens
            output.req_ids.append(request)
            output.sampled_token_ids.append([] if self.unread[request] > 0 else [ANSWER_TOKEN])
        return output

    def get_kv_cache_layer_configs(self):
        layer = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=1,
            head_size=1,
            dtype=torch.float16,
        )
        return {"layers.0": FullAttentionManager.layer_config(layer)}

    def determine_available_memory(self):
        return CACHE_TOKENS * BYTES_PER_TOKEN

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def get_supported_tasks(self):
        return ("generate",)

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def load_model(self, **_):
        """There is no model."""

    def initialize_from_config(self, *_):
        """There is no cache memory."""

    def reset_encoder_cache(self):
        """There is no encoder."""
