# This machine: systems/Makefile.local, with the demo and the tests.
# For a cluster, write a Makefile.MYSYSTEM (docs/building.md).

OTHER_TARGETS := setup demo test bench
include systems/Makefile.local

.PHONY: $(OTHER_TARGETS)

setup:
	@$(call mpi_choice,mpi_cpu) scripts/setup.sh

demo:
	@$(call mpi_choice,mpi_cpu) scripts/demo.sh

# Plain cargo and the tests take their MPI from PATH, so that is where set-up must find one.
# One build has every backend, since none needs its library until it runs.
test:
	@MPI_HOME= CXX= scripts/setup.sh
	scripts/test.sh $(CARGO) test --locked --no-fail-fast --workspace --features $(call quote,$(BACKEND_TABLE) nvml $(shell pkg-config --atleast-version 3 otf2 && echo otf2))

bench:
	@MPI_HOME= CXX= scripts/setup.sh
	$(CARGO) bench --locked --bench ratios -- $(PARTS)
