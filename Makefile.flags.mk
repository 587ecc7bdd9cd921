# Checks a system makefile's declarations, and turns them into cargo's features and environment.
# docs/building.md lists the declarations. The functions here take a config's name.

# What the user has set so far, in a makefile or on the command line. The environment holds much that is not meant for us.
declared := $(foreach name,$(.VARIABLES),$(if $(filter file command override,$(firstword $(origin $(name)))),$(name)))

# A backend's name is its Cargo feature.
BACKEND_TABLE := mpi_cpu
BACKEND_TABLE += nccl
BACKEND_TABLE += mpi_gpu_cuda
BACKEND_TABLE += rccl
BACKEND_TABLE += mpi_gpu_hip
BACKEND_TABLE += oneccl

# feature:binary
MODE_TABLE := dp:dp fsdp:fsdp dp_pp:hybrid_2d dp_pp_tp:hybrid_3d dp_pp_moe:hybrid_3d_moe netcheck:netcheck replay:replay
MODE_TABLE += record:skewbench

# feature:switch, turned on by <switch>_<config> := 1
OPTION_TABLE := nvml:WITH_NVML
OPTION_TABLE += energy:WITH_ENERGY_PROFILER
OPTION_TABLE += otf2:WITH_OTF2
OPTION_TABLE += parquet:WITH_PARQUET
# These are on unless their switch is 0, as they are among the default features.
DEFAULT_OPTIONS := energy:WITH_ENERGY_PROFILER parquet:WITH_PARQUET

# Paths that a system makefile may set. scripts/find-libraries.sh detects the homes that it leaves unset.
PATH_TABLE := CUDA_HOME NCCL_HOME ROCM_HOME RCCL_HOME ONECCL_HOME LIBCLANG_PATH BINDGEN_EXTRA_CLANG_ARGS

CARGO ?= cargo

empty :=
space := $(empty) $(empty)
comma := ,
quote = '$(subst ','\'',$(strip $1))'
column = $(foreach row,$2,$(word $1,$(subst :, ,$(row))))

configs := $(sort $(CONFIGS))
all_modes := $(call column,1,$(MODE_TABLE))
all_proxies := $(filter-out netcheck replay skewbench,$(call column,2,$(MODE_TABLE)))
# A proxy's other names in bin/<config>/: its loop name, and both names where DLNetBench has them.
folder = cpp/$(if $(filter hybrid_%,$1),hybrid,data)_parallel
links = $1_loop $(call folder,$1)/$1 $(call folder,$1)/$1_loop
all_products := $(all_proxies) $(foreach proxy,$(all_proxies),$(call links,$(proxy))) netcheck replay skewbench
target_root := $(or $(strip $(CARGO_TARGET_DIR)),target)/configs

# Make keeps the blanks after a value, hence the `strip` wherever a declaration is read.
backend = $(or $(strip $(BACKEND_$1)),$(filter $1,$(BACKEND_TABLE)))
modes = $(or $(strip $(subst $(comma), ,$(MODES_$1))),$(all_modes))
# A mode goes by its feature or by its binary.
mode_rows = $(sort $(foreach mode,$(call modes,$1),$(filter $(mode):% %:$(mode),$(MODE_TABLE))))
switch = $(or $(strip $($(call column,2,$2)_$1)),$(if $(filter $2,$(DEFAULT_OPTIONS)),1))
option_rows = $(foreach option,$(OPTION_TABLE),$(if $(filter 1,$(call switch,$1,$(option))),$(option)))

features = $(strip $(call backend,$1) $(call column,1,$(call mode_rows,$1) $(call option_rows,$1)))
binaries = $(filter-out skewbench,$(call column,2,$(call mode_rows,$1))) skewbench
proxies = $(filter $(all_proxies),$(call binaries,$1))
cargo_flags = --release --locked --no-default-features --features $(subst $(space),$(comma),$(call features,$1))
target_dir = $(target_root)/$1
# A path may stand in double quotes, as it does where a makefile hands it straight to a shell.
path_in = $(call quote,$(if $(filter %_ARGS,$1),$($1),$(subst ",,$($1))))
mpi_choice = MPI_HOME=$(call path_in,MPI_HOME) CXX=$(call quote,$(or $(strip $(CXX_$1)),$(CXX)))
library_choice = $(foreach name,$(PATH_TABLE),$(if $(strip $($(name))),$(name)=$(call path_in,$(name))))

# A config's name becomes a folder and a target.
check_name = $(if $(or \
    $(filter all clean vendor $(OTHER_TARGETS) .% -%,$1), \
    $(strip $(foreach sign,/ : ; = % * ? & | < > ' " \ $(comma),$(findstring $(sign),$1)))), \
  $(error '$1' cannot name a config. In CONFIGS, put blanks between names of letters, digits and _ \
    other than: $(strip all clean vendor $(OTHER_TARGETS))))

check_backend = $(if $(call backend,$1),, \
    $(error config '$1' has no backend. Set BACKEND_$1 to one of: $(BACKEND_TABLE))) \
  $(if $(or $(word 2,$(call backend,$1)),$(filter-out $(BACKEND_TABLE),$(call backend,$1))), \
    $(error unknown backend '$(call backend,$1)'. Set BACKEND_$1 to one of: $(BACKEND_TABLE)))

check_modes = $(foreach mode,$(filter-out $(subst :, ,$(MODE_TABLE)),$(call modes,$1)), \
  $(error unknown mode '$(mode)' in MODES_$1. The modes are: $(all_modes)))

check_options = $(foreach option,$(OPTION_TABLE),$(if $(filter-out 0 1,$(call switch,$1,$(option))), \
  $(error $(call column,2,$(option))_$1 is '$(call switch,$1,$(option))'. Set it to 1 or 0)))

$(if $(configs),,$(error no config is declared. Put 'CONFIGS += mpi_cpu' above the includes))
$(foreach config,$(configs),$(foreach check,name backend modes options,$(call check_$(check),$(config))))

# Variables that look like declarations and are none. They may be the makefile's own, so they do not stop the build.
stems := BACKEND MODES $(call column,2,$(OPTION_TABLE))
declarations := $(foreach stem,$(stems) CXX,$(addprefix $(stem)_,$(configs)))
lookalikes := CONFIG BACKEND% MODE MODES MODE_% MODES_% WITH_% CXX_% $(addprefix %_,$(configs))
of_dlnetbench := WITH_MPI WITH_MPI_% EXTRA_% CXXFLAGS_% LDFLAGS_% LDLIBS_%
# `make CONFIGS=one` sets the makefile's other configs aside.
of_other_configs := $(if $(filter command,$(origin CONFIGS)),$(addsuffix _%,$(stems) CXX))
ignored := $(sort $(filter-out $(declarations) $(of_dlnetbench) $(of_other_configs),$(filter $(lookalikes),$(declared))))

remedy = $(strip $(or \
  $(if $(filter $(stems),$1),Add a config's name: $(addprefix $1_,$(configs))), \
  $(if $(filter $(addsuffix _%,$(stems) CXX),$1),End it with a name from CONFIGS: $(configs)), \
  $(if $(filter CONFIG,$1),Declare configs in CONFIGS and name the one to build as a target), \
  A config is declared by: $(addsuffix _<config>,$(stems) CXX)))
$(foreach name,$(ignored),$(warning warning: $(name) has no effect. $(call remedy,$(name))))
