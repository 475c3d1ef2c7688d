# Fuzzes each parser under AddressSanitizer and UBSan. README.md describes it.

ROOT := $(abspath ../..)
CLANG ?= clang++
DEPENDENCIES ?= $(ROOT)/build/dependencies
SECONDS ?= 20
TARGETS ?= engine_file foreign_header literal labels shapes npy recipe box_file

OUT := $(ROOT)/build/fuzz
SOURCES := tests/fuzz/parsers \
	$(addprefix src/core/,convert device error file hash log shape tensor text) \
	$(addprefix src/engine/,engine_file foreign npy syntax version) \
	$(addprefix src/tasks/,box_file box_table builtin_recipes labels literal preprocessing recipe settings)
OBJECTS := $(SOURCES:%=$(OUT)/%.o)
SANITIZE := -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all

.PHONY: all $(TARGETS)
all: $(TARGETS)

$(TARGETS): $(OUT)/parsers
	@mkdir -p $(OUT)/corpus/$@
	cd $(OUT)/corpus/$@ && FOVEAL_FUZZ_TARGET=$@ $< . -max_total_time=$(SECONDS) -timeout=10 \
		-malloc_limit_mb=256 -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix=$(OUT)/$@-

# These sources also name functions that no parser calls, and that would bring in the whole library.
$(OUT)/parsers: $(OBJECTS)
	$(CLANG) $(SANITIZE) $^ -o $@ -L$(DEPENDENCIES)/lib -Wl,-rpath,$(DEPENDENCIES)/lib -lfmt -lxxhash \
		-no-pie -Wl,--unresolved-symbols=ignore-in-object-files

$(OUT)/%.o: $(ROOT)/%.cpp
	@mkdir -p $(@D)
	$(CLANG) -std=c++20 -g1 -MMD $(SANITIZE) -DFOVEAL_VERSION='"fuzz"' -I$(ROOT)/include -I$(ROOT)/src \
		-isystem $(DEPENDENCIES)/include -c $< -o $@

-include $(OBJECTS:.o=.d)
