# Builds the test program, the preloaded shims and the stand-in for a GPU into OUT. tests/run calls this.
OUT ?= ../target/mpi-tests/default
MPICC ?= mpicc
export OMPI_CC ?= $(CC)

SYSTEM_HEADERS := $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs))
# Open MPI 6 deprecates MPI_Info_get, whose successor Open MPI 4 lacks.
FLAGS := -std=gnu11 -O2 -g -Wall -Wextra -Werror -Wno-deprecated-declarations -pthread $(SYSTEM_HEADERS)
RPATH := $(foreach directory,$(shell $(MPICC) --showme:libdirs),-Wl,-rpath,$(directory))
OBJECTS := $(patsubst %.c,$(OUT)/%.o,$(sort $(wildcard support/*.c cases/*.c))) $(OUT)/osc_ucx_mpix.o
SHIMS := $(patsubst shims/%.c,$(OUT)/%.so,$(wildcard shims/*.c))

all: $(OUT)/rma-tests $(SHIMS)
	$(MAKE) -C gpu OUT=../$(OUT)/gpu

$(OUT)/rma-tests: $(OBJECTS)
	$(MPICC) $(FLAGS) -o $@ $^ $(RPATH) -ldl -lm

$(OUT)/%.o: %.c $(wildcard support/*.h gpu/*.h ../osc-ucx/include/*.h)
	mkdir -p $(@D)
	$(MPICC) $(FLAGS) -D_GNU_SOURCE -Isupport -I../osc-ucx/include -c -o $@ $<

$(OUT)/osc_ucx_mpix.o: ../osc-ucx/mpix/osc_ucx_mpix.c
	mkdir -p $(@D)
	$(MPICC) $(FLAGS) -c -o $@ $<

$(OUT)/%.so: shims/%.c
	mkdir -p $(@D)
	$(MPICC) $(FLAGS) -shared -fPIC -Wl,--as-needed -o $@ $< $(RPATH) -ldl
