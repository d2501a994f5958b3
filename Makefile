PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
EXTRAS := dev$(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),$(shell echo ,gpu))
INSTALLED := .venv/.installed

# These reach the shell as variables, so that a path may hold spaces and quotes. INIT brings its own recipe, or
# as a hub model takes the second that is given.
export DATA RECIPE INIT
train = $(BIN)/zoo train $(if $(value RECIPE),"$$RECIPE",$(if $(value INIT),$(if $(filter hf://%,$(value INIT)),$(2)),$(1))) $${DATA:+--data "$$DATA"} $${INIT:+--init "$$INIT"} $(ARGS)

.PHONY: help train-caption train-translate train-summarize train-srl train-tag train-speech train-classify train-qa train-vqa test test-slow test-jax lint bench tensorboard saved-models serve check-serving check-pretrained check-install

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-16s %s\n", $$1, $$2}' Makefile

train-caption: $(INSTALLED) ## Train a captioner  [DATA=flickr8k|PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@$(call train,show-attend-tell,smolvlm-caption)

train-translate: $(INSTALLED) ## Train a translator  [DATA=multi30k|PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@$(call train,transformer,--set task=translate)

train-summarize: $(INSTALLED) ## Train a summarizer  [DATA=PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@$(call train,$(if $(value DATA),bart,transformer-summarize),--set task=summarize)

train-srl: $(INSTALLED) ## Train a role labeller  [DATA=propbank-ewt|PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@$(call train,deep-att)

train-tag: $(INSTALLED) ## Train a tagger, such as for named entities  [DATA=wnut17|PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@DATA="$${DATA:-entities}"; $(call train,bert)

train-speech: $(INSTALLED) ## Train a transcriber  [DATA=an4|PATH] [INIT=whisper-base] [RECIPE=...] [ARGS=...]
	@$(call train,chorowski)

train-classify: $(INSTALLED) ## Train a classifier  [DATA=sst2|PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@$(call train,$(if $(value DATA),sentence-encoder,self-attentive),$(if $(filter hf://sentence-transformers/%,$(value INIT)),sentence-encoder,self-attentive))

train-qa: $(INSTALLED) ## Fine-tune a model that answers questions about a text  [DATA=squad2|PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@$(call train,bert-qa,bert-qa)

train-vqa: $(INSTALLED) ## Fine-tune a model that answers questions about images  [DATA=PATH] [INIT=MODEL] [RECIPE=...] [ARGS=...]
	@$(call train,smolvlm,smolvlm)

test: $(INSTALLED) ## Run the tests
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not slow" $(ARGS)

test-slow: $(INSTALLED) ## Run the tests of several workers and devices, of killed runs, and of plain `fit`
	$(BIN)/pytest -q --numprocesses 2 -m slow $(ARGS)

test-jax: .venv-jax/.installed ## Fit every model and test the attention layers on Keras's JAX backend, without TensorFlow
	KERAS_BACKEND=jax .venv-jax/bin/pytest -q --numprocesses 2 tests/attention tests/models/test_any_backend.py $(ARGS)

lint: $(INSTALLED) ## Check style and types
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED) .venv-peers/.installed ## Time training against PyTorch, and inference against CTranslate2 and ONNX Runtime  [ARGS=--json]
	@$(BIN)/python benchmarks/speed.py $(ARGS)

tensorboard: $(INSTALLED) ## Show every run at http://localhost:6006
	$(BIN)/tensorboard --logdir runs --samples_per_plugin images=100 $(ARGS)

saved-models: $(INSTALLED) ## Export every preset to saved_models/
	@for card in zoo/presets/*/README.md; do $(BIN)/zoo export "$$(dirname "$$card")" || exit; done

serve: $(INSTALLED) ## Serve saved_models/ or a preset, for local connections only  [ARGS=...]
	@$(BIN)/zoo serve $(ARGS)

check-serving: .venv-serving/.installed ## Run every export under the server's version of TensorFlow
	@TF_CPP_MIN_LOG_LEVEL=3 .venv-serving/bin/python tests/graph_session.py saved_models

check-pretrained: $(INSTALLED) .venv-peers/.installed ## Compare each pretrained family's outputs and speed with transformers
	@$(BIN)/python benchmarks/pretrained.py
	@$(BIN)/python benchmarks/check_language_models.py

check-install: .venv/pyvenv.cfg ## Install the wheel without constraints.txt, and run a preset outside the checkout
	@.ci/check-install $(BIN)/python

# Creates an environment from $(PYTHON) if that is the required version, or else through uv, which downloads it.
.PRECIOUS: %/pyvenv.cfg
%/pyvenv.cfg: .python-version
	@if "$(PYTHON)" -V 2>/dev/null | grep -q "^Python $(PYTHON_VERSION)\."; then "$(PYTHON)" -m venv --clear $(@D); \
	elif command -v uv >/dev/null; then uv venv --quiet --clear --seed --python $(PYTHON_VERSION) $(@D); \
	else echo "Install Python $(PYTHON_VERSION), which TensorFlow requires, or install uv (pip install uv) and make will download it." >&2; exit 1; fi

$(INSTALLED): .venv/pyvenv.cfg setup.py constraints.txt
	@$(BIN)/pip install --constraint constraints.txt --editable ".[$(EXTRAS)]" >&2
	@touch $@

# The peers have their own environment, because PyTorch's CUDA libraries conflict with TensorFlow's.
.venv-peers/.installed: .venv-peers/pyvenv.cfg
	.venv-peers/bin/pip install torch==2.16.0 transformers==5.27.1 peft==0.22.0 ctranslate2==4.9.6 onnx==1.24.0 onnxruntime==1.32.0 sentencepiece protobuf pillow "httpcore2!=2.19.0" >&2
	@touch $@

.venv-jax/.installed: .venv-jax/pyvenv.cfg constraints.txt
	.venv-jax/bin/pip install --quiet --constraint constraints.txt keras jax scipy pydantic safetensors pytest pytest-xdist hypothesis
	@touch $@

# TensorFlow 2.21, the server's version, has no build for Python 3.14.
.venv-serving/pyvenv.cfg: PYTHON_VERSION := 3.13
.venv-serving/.installed: .venv-serving/pyvenv.cfg
	.venv-serving/bin/pip install tensorflow==2.21.0 tensorflow-text==2.21.1 tensorflow-serving-api==2.21.0
	@touch $@
