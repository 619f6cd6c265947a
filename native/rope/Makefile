# The rope alone, under sanitizers, with nodes of the real size and with tiny ones. Needs clang.
#
#   make sanitize               short and seeded: both fuzzers, failed allocations, threads
#   make fuzz [SECONDS=300]     each fuzzer for that long at each size; the corpus stays in build/

CC = clang
SECONDS = 300
BUILD = ../../build/rope
SIZES = real tiny

CORE = $(wildcard *.c)
HARNESS = tests/flat.c tests/store.c tests/script.c
HEADERS = $(wildcard *.h tests/*.h)
FLAGS = -std=c11 -g -O1 -Wall -Wextra -Werror -DHROPE_FAULTS -pthread
CHECKS = -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ = -timeout=60 -print_final_stats=1 -print_funcs=0 -artifact_prefix=$(BUILD)/

SIZE_tiny = -DHROPE_TINY
LENGTH_builder = 400
LENGTH_pack = 16000

# Runs for CI: a count, so that a seed replays them on any machine.
RUNS_real_builder = 300
RUNS_tiny_builder = 1200
RUNS_real_pack = 3000
RUNS_tiny_pack = 6000
RUNS_real_allocations = 400
RUNS_tiny_allocations = 5000

.PHONY: sanitize fuzz threads
.SECONDARY:

sanitize: $(foreach size,$(SIZES),$(addprefix $(size)-,allocations seeded-builder seeded-pack)) threads
fuzz: $(foreach size,$(SIZES),$(size)-fuzz-builder $(size)-fuzz-pack)

# Coverage of the hash and the oracle would only slow the fuzzers down.
guided = $(if $(filter sha256%.c sha256.c $(HARNESS),$(1)),,-fsanitize=fuzzer-no-link)

define AT_SIZE
$(BUILD)/$(1)/%.o: %.c $(HEADERS)
	@mkdir -p $$(@D)
	@$(CC) $(FLAGS) $(SIZE_$(1)) $(CHECKS) $$(call guided,$$<) -c $$< -o $$@

$(BUILD)/$(1)/%.test: $(BUILD)/$(1)/tests/%.o $(patsubst %.c,$(BUILD)/$(1)/%.o,$(CORE) $(HARNESS))
	@$(CC) $(FLAGS) $(CHECKS) $$(if $$(filter fuzz_%,$$*),-fsanitize=fuzzer) $$^ -o $$@

$(BUILD)/$(1)/seeds-builder:
	@mkdir -p $$@

$(BUILD)/$(1)/seeds-pack: $(BUILD)/$(1)/seeds.test
	@mkdir -p $$@ && cd $$@ && ../seeds.test

$(1)-allocations: $(BUILD)/$(1)/allocations.test
	$$< $(RUNS_$(1)_allocations)

$(1)-seeded-%: $(BUILD)/$(1)/fuzz_%.test $(BUILD)/$(1)/seeds-%
	@rm -rf $$<.found && mkdir $$<.found
	$$< $(FUZZ) -max_len=$$(LENGTH_$$*) -len_control=0 -seed=1 -runs=$$(RUNS_$(1)_$$*) -verbosity=0 \
	    $$<.found $$(word 2,$$^)

$(1)-fuzz-%: $(BUILD)/$(1)/fuzz_%.test $(BUILD)/$(1)/seeds-%
	@mkdir -p $$<.corpus
	$$< $(FUZZ) -max_len=$$(LENGTH_$$*) -len_control=20 -max_total_time=$(SECONDS) \
	    $$<.corpus $$(word 2,$$^)
endef
$(foreach size,$(SIZES),$(eval $(call AT_SIZE,$(size))))

$(BUILD)/threads.test: tests/threads.c tests/flat.c tests/store.c $(CORE) $(HEADERS)
	@mkdir -p $(@D)
	@$(CC) $(FLAGS) $(SIZE_tiny) -fsanitize=thread $(filter %.c,$^) -o $@

threads: $(BUILD)/threads.test
	$<
