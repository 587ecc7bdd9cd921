# This machine: systems/Makefile.local, with the demo and the tests.
# For a cluster, write a Makefile.MYSYSTEM (docs/building.md).

OTHER_TARGETS := setup demo test test-real bench accuracy
include systems/Makefile.local

.PHONY: $(OTHER_TARGETS)

setup:
	@$(call mpi_choice,mpi_cpu) scripts/setup.sh

demo:
	@$(call mpi_choice,mpi_cpu) scripts/demo.sh

otf2 = $(shell pkg-config --atleast-version 3 otf2 && echo otf2)
# One build has every backend, since none needs its library until it runs.
cargo_test = $(CARGO) test --locked --no-fail-fast --workspace --features $(call quote,$(BACKEND_TABLE) nvml $(otf2))

# Plain cargo and the tests take their MPI from PATH, so that is where set-up must find one.
test:
	@MPI_HOME= CXX= scripts/setup.sh
	scripts/test.sh $(cargo_test)

test-real:
	@MPI_HOME= CXX= scripts/setup.sh --programs
	$(cargo_test) --test record -- --ignored --test-threads 1 real::
	scripts/fetch-pytorch.sh
	$(cargo_test) --test real --test real_traffic -- --ignored --test-threads 1
	@if tests/hosts.sh 100:100 -- true; then set -x; $(cargo_test) --test real_network -- --ignored --test-threads 1; else \
	  echo 'ignored: tests/real_network.rs, which needs Open MPI, iproute2 and permission for network namespaces'; fi

bench:
	@MPI_HOME= CXX= scripts/setup.sh --programs
	$(CARGO) bench --locked --features $(call quote,$(otf2)) --bench ratios -- $(PARTS)

# SKEWBENCH names a binary to score. Without it, this checkout's is built.
accuracy_flag = $(if $($2),--$1 $(call quote,$($2)))
accuracy:
	$(if $(SKEWBENCH),,@MPI_HOME= CXX= scripts/setup.sh)
	$(if $(SKEWBENCH),,$(CARGO) build --locked --release --bin skewbench)
	$(CARGO) run --locked --release --package accuracy -- $(strip $(call accuracy_flag,jobs,JOBS) \
	  $(call accuracy_flag,seed,SEED) $(call accuracy_flag,skewbench,SKEWBENCH) \
	  $(call accuracy_flag,job,JOB) $(call accuracy_flag,out,OUT))
