# make suite SUITE=bert [ARGS="-j 2"] [EXTRAS=openvino]    make test    make test-heavy    make lint
PYTHON ?= python3
VENV ?= .venv
SUITE ?= quickstart
EXTRAS ?=
BIN := $(VENV)/bin
EVERYTHING := onnxruntime openvino torch litert paddle cluster metrics audio transformers export dev
# What the shipped suites need beside ONNX Runtime.
NEEDS := $(if $(filter sst2 resnet ner squad detr speech llm,$(SUITE) $(notdir $(SUITE))),export) \
	$(if $(filter served whisper,$(SUITE) $(notdir $(SUITE))),transformers) \
	$(if $(filter speech whisper,$(SUITE) $(notdir $(SUITE))),audio metrics)

# SUITE is a name or a path: it reaches the shell through the environment, so that it stays text.
export SUITE
export PIP_DISABLE_PIP_VERSION_CHECK := 1

comma := ,
stamps = $(addprefix $(VENV)/.installed-,$(1))
install = $(BIN)/python tools/install.py $(1)

.PHONY: suite test test-heavy lint format schemas

suite: $(call stamps,onnxruntime $(NEEDS) $(subst $(comma), ,$(EXTRAS)))
	@$(BIN)/orchestrator run "$$SUITE" $(ARGS)

# The tests start many processes, which would each compile the package where Python writes no bytecode.
test: $(VENV)/.everything
	@$(BIN)/python -m compileall -q orchestrator
	$(BIN)/python -m pytest -n auto $(ARGS)

# Two at a time on any machine: an export or an install keeps one core busy, and an export takes gigabytes.
test-heavy: $(VENV)/.everything $(call stamps,llama)
	$(BIN)/python -m pytest -m "heavy or hypothesis" --hypothesis-profile thorough -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.everything
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

schemas: $(call stamps,onnxruntime)
	$(BIN)/orchestrator schema > schemas/suite.schema.json
	$(BIN)/orchestrator schema --results > schemas/results.schema.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV), with the extra $*" >&2
	@$(call install,$*)
	@touch $@

$(VENV)/.everything: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing every runtime and tool into $(VENV)" >&2
	@$(call install,$(EVERYTHING))
	@touch $@ $(call stamps,$(EVERYTHING))
