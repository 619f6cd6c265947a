# `make sanitize` runs the self-test under ASan and UBSan, with the real search depth and a tiny one.
OUT = ../../build/diff
FLAGS = -std=c11 -O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all

.PHONY: sanitize
sanitize:
	mkdir -p $(OUT)
	$(CC) $(FLAGS) selftest.c -o $(OUT)/selftest
	$(OUT)/selftest
	$(CC) $(FLAGS) -DHDIFF_MAX_COST=3 selftest.c -o $(OUT)/selftest-shallow
	$(OUT)/selftest-shallow
