from vllm.platforms.interface import Platform, PlatformEnum


class ModellessPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "modelless_vllm.worker.ModellessWorker"

    @classmethod
    def get_device_name(cls, device_id=0):
        return "modelless"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 16 << 30

    @classmethod
    def import_kernels(cls):
        """There are none."""

    @classmethod
    def update_block_size_for_backend(cls, vllm_config):
        """No attention backend overrules --block-size."""
