# `make -C native/planner sanitize` runs the kernels' tests under ASan and UBSan.
OUT := ../../build/planner
FLAGS := -std=c11 -O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined \
	-fno-sanitize-recover=all -DHPLAN_BLOCK_BYTES=0 -DHISTORY_ENTRIES=64 -I.
DRIVER := $(OUT)/driver-$(notdir $(firstword $(CC)))

.PHONY: sanitize
sanitize: $(DRIVER)
	$(DRIVER)

$(DRIVER): $(wildcard *.c *.h tests/*.c) Makefile
	mkdir -p $(OUT)
	$(CC) $(FLAGS) $(filter %.c,$^) -o $@
