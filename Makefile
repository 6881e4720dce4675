# Every target builds ./.venv on first use: with conda-forge where a conda tool exists, else with pip.
# `make test CONDA=` forces pip. ARGS goes to the command, as in `make reproduce ARGS="eats --quick"`.
# CONDA counts only on the command line: some machines, such as GitHub's runners, set it to a folder.
CONDA_FOUND := $(firstword $(foreach tool,micromamba mamba conda,$(if $(shell command -v $(tool)),$(tool))))
CONDA_TOOL := $(if $(filter command line,$(origin CONDA)),$(CONDA),$(CONDA_FOUND))
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: reproduce lab test benchmark docs figures labs check-install

reproduce: $(READY)
	$(BIN)/wattbook reproduce $(ARGS)

lab: $(READY)
	$(BIN)/wattbook lab $(ARGS)

labs: $(READY)
	course=$$(mktemp -d) && cp -R teaching/source teaching/nbgrader_config.py "$$course" \
		&& $(BIN)/wattbook course hand-out --course "$$course" > /dev/null \
		&& cp "$$course"/release/*/*.ipynb notebooks/labs/ && rm -r "$$course"

# Three workers suit two cores, since the tests of browsers and time limits spend much of their time waiting.
test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check lib scripts tests teaching/source notebooks/papers
	$(BIN)/python tests/compile_ahead.py & $(BIN)/mypy && wait $$!
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist worksteal $(ARGS)

benchmark: $(READY) .venv/peers
	$(BIN)/python tests/benchmarks/run.py $(ARGS)

.venv/peers: | $(READY)
	$(BIN)/python -m pip install --quiet --target $@ ciw pyworkforce vessim

check-install: $(READY)
	bash tests/check_install.sh $(ARGS)

docs: $(READY)
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs . site
	@echo "Open site/index.html"

figures: $(READY)
	$(BIN)/wattbook reproduce eats pcpb dvs wind wait_awhile beyond_the_papers the_whole_site learning --data real -p full_cross true --out results/published
	$(BIN)/python scripts/publish_figures.py results/published figures
	$(BIN)/python scripts/record_versions.py figures/versions.txt

$(READY): environment.yml pyproject.toml
ifneq ($(CONDA_TOOL),)
	$(CONDA_TOOL) env $(if $(wildcard .venv/conda-meta),update,create) $(if $(findstring mamba,$(CONDA_TOOL)),--yes) \
		--quiet --prefix "$(CURDIR)/.venv" --file environment.yml
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
else
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[test,teach,dask,learn,docs]"
endif
	touch $@
