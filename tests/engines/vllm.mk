# `make test-vllm`: the exporter and the gateway against the real vLLM server, with no model or GPU.
# The first run installs 2 GB under .cache/vllm. vLLM goes in without its GPU libraries.

VLLM := .cache/vllm
VLLM_RELEASE := 0.35.0
VLLM_PIP := $(VLLM)/venv/bin/pip --quiet
VLLM_GPU_ONLY := torch|PyNv|flashinfer|tilelang|nvidia|nvtx|fastsafe|instantt|quack|tokenspeed|humming
# These two would pull GPU libraries in, and import without them.
VLLM_BARE := compressed-tensors==0.20.1 xgrammar==0.2.9 loguru

.PHONY: test-vllm
test-vllm: $(VLLM)/installed .venv/with-tools
	.venv/bin/python -m tests.engines.build_model $(VLLM)/model
	HROPEDB_VLLM=$(abspath $(VLLM)/venv/bin/vllm) HROPEDB_TEST_MODEL=$(abspath $(VLLM)/model) \
		.venv/bin/python -m pytest -s tests/engines/against_vllm.py

$(VLLM)/installed:
	python3 -m venv $(VLLM)/venv
	$(VLLM_PIP) install --no-deps --only-binary :all: vllm==$(VLLM_RELEASE) $(VLLM_BARE)
	$(VLLM)/venv/bin/python -c 'from importlib.metadata import requires; print(*requires("vllm"), sep="\n")' \
		| grep -viE 'extra ==|^($(VLLM_GPU_ONLY)|compressed-tensors|xgrammar)' > $(VLLM)/requirements.txt
	$(VLLM_PIP) install --no-warn-conflicts torch==2.13.0 --requirement $(VLLM)/requirements.txt
	$(VLLM_PIP) install --no-deps --editable tests/engines/modelless
	touch $@
