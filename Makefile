# Everything that is downloaded or slow to build lives in CACHE, so that checkouts share it.
CACHE ?= $(HOME)/.cache/lancet
PYTHON ?= python3
PROFILE ?= $(if $(filter jar bench install,$(MAKECMDGOALS)),release,dev)
SPARK ?= 3.5.10
SPARKS := 3.4.4 3.5.10 4.0.5 4.1.4
# `make test` runs the whole SQL suite on these, and the tests marked `core` on the others.
FULL_SPARKS ?= 3.5.10

export CARGO_TARGET_DIR := $(CACHE)/target
export PROTOC := $(CACHE)/tools/bin/protoc
export PATH := $(CACHE)/tools/bin:$(PATH)
# These reach the demo as text, through the environment and never through a shell or Make.
override DATA := $(value DATA)
override QUERY := $(value QUERY)
override COLUMN := $(value COLUMN)
export DATA QUERY COLUMN

OS := $(shell uname -s | tr A-Z a-z)
ARCH := $(subst arm64,aarch64,$(shell uname -m))
LIBRARY_NAME := liblancet.$(if $(filter darwin,$(OS)),dylib,so)
ifeq ($(PROFILE),dev)
  CARGO_BUILD := cargo build
  LIBRARY := $(CARGO_TARGET_DIR)/debug/$(LIBRARY_NAME)
else ifneq ($(PROFILE),release)
  $(error PROFILE must be dev or release, not '$(PROFILE)')
else ifeq ($(OS),linux)
  # Zig links against glibc 2.26, which EMR 6 has.
  CARGO_BUILD := cargo zigbuild --release --target $(ARCH)-unknown-linux-gnu.2.26
  LIBRARY := $(CARGO_TARGET_DIR)/$(ARCH)-unknown-linux-gnu/release/$(LIBRARY_NAME)
else
  CARGO_BUILD := cargo build --release
  LIBRARY := $(CARGO_TARGET_DIR)/release/$(LIBRARY_NAME)
endif

CLASSES := bundle/target/lancet-classes.jar
JVM_SOURCES := $(shell find proto jvm-bindings/src spark-connector/src spark-catalyst/src -type f) \
	$(wildcard pom.xml */pom.xml */*/pom.xml)
VENV := $(CACHE)/venv/bin
MVN := mvn --batch-mode --quiet
spark_home = $(CACHE)/spark/$(1)/pyspark
with_spark = PYTHONPATH=$(CACHE)/spark/$(1):tests SPARK_HOME=$(call spark_home,$(1)) \
	PYSPARK_PYTHON=$(VENV)/python LANCET_CACHE=$(CACHE)
with_build = LANCET_JAR=$(abspath $(CLASSES)) LANCET_LIBRARY=$(LIBRARY)

.PHONY: demo test test-all test-rust test-sql jar install bench lint format native tools python check
.NOTPARALLEL:

demo: native $(CLASSES) python $(call spark_home,$(SPARK))
	@$(call with_spark,$(SPARK)) $(with_build) $(VENV)/python tests/demo.py

test: test-rust $(foreach version,$(SPARKS),test-sql-$(version))

test-all:
	$(MAKE) test FULL_SPARKS="$(SPARKS)"

test-rust: tools
	cargo test --workspace --locked

test-sql: test-sql-$(SPARK)

test-sql-%: native $(CLASSES) python $(call spark_home,%)
	$(call with_spark,$*) $(with_build) $(VENV)/python -m pytest \
		$(if $(filter $*,$(FULL_SPARKS))$(TESTS),,-m core) $(TESTS)

jar: native $(CLASSES)
	rm -rf build/jar && mkdir -p build/jar/io/lancet/jni/$(OS)-$(ARCH) build/jar/META-INF dist
	cp $(LIBRARY) build/jar/io/lancet/jni/$(OS)-$(ARCH)/
	$(if $(OTHER_LIBRARIES),cp -R $(OTHER_LIBRARIES)/. build/jar/io/lancet/jni/)
	$(if $(filter linux-release,$(OS)-$(PROFILE)),ci/check-glibc $(LIBRARY))
	cp LICENSE build/jar/META-INF/ && cp $(CLASSES) build/lancet-spark.jar
	jar uf build/lancet-spark.jar -C build/jar . && mv build/lancet-spark.jar dist/

install: jar
	$(MVN) org.apache.maven.plugins:maven-install-plugin:3.1.4:install-file --non-recursive \
		-Dfile=dist/lancet-spark.jar -DpomFile=bundle/published-pom.xml

bench: jar python $(call spark_home,$(SPARK))
	$(call with_spark,$(SPARK)) LANCET_JAR=$(abspath dist/lancet-spark.jar) \
		$(VENV)/python -m bench $(BENCH)

lint: tools python $(call spark_home,$(SPARK))
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(MVN) --non-recursive spotless:check checkstyle:check
	$(VENV)/ruff format --check . && $(VENV)/ruff check .
	PYTHONPATH=$(CACHE)/spark/$(SPARK) $(VENV)/mypy

format: tools python
	cargo fmt --all
	$(MVN) --non-recursive spotless:apply
	$(VENV)/ruff format . && $(VENV)/ruff check --fix .

native: tools
	$(CARGO_BUILD) --workspace --locked

$(CLASSES): $(JVM_SOURCES) | check
	$(MVN) package $(MAVEN_FLAGS) && touch $@

check:
	@ci/check-tools $(PYTHON)

tools: check
	@ci/environment $(PYTHON) $(CACHE)/tools ci/build-tools.txt
	@[ -x $(PROTOC) ] || { printf '#!/bin/sh\nexec "%s" -m grpc_tools.protoc "$$@"\n' \
		$(CACHE)/tools/bin/python > $(PROTOC) && chmod +x $(PROTOC); }
	@# Cargo goes by file times, and would take another checkout's newer build for this one's.
	@[ "$$(cat $(CACHE)/checkout 2>/dev/null)" = "$(CURDIR)" ] || \
		{ touch native/core/build.rs native/*/src/lib.rs && echo "$(CURDIR)" > $(CACHE)/checkout; }

python: check
	@ci/environment $(PYTHON) $(CACHE)/venv tests/requirements.txt

.PRECIOUS: $(call spark_home,%)
$(call spark_home,%): | python
	rm -rf $(CACHE)/spark/$*.partial $(CACHE)/spark/$*
	$(VENV)/pip install --quiet --target $(CACHE)/spark/$*.partial pyspark==$*
	mv $(CACHE)/spark/$*.partial $(CACHE)/spark/$*
