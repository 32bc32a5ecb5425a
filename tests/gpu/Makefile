# Builds the stand-ins for NVIDIA's libraries into OUT. A job uses them with LD_LIBRARY_PATH=OUT.
OUT ?= ../../target/gpu
LINK = $(CC) -std=gnu11 -O2 -g -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-soname,$(@F) -o $@
DRIVER = context.c memory.c sharing.c streams.c copies.c kernels.c
KERNELS = ../../osc-ucx/src/device/cuda/kernels.cu ../../examples/gpu/relax.cu

all: $(addprefix $(OUT)/,libcuda.so.1 libnvidia-ml.so.1 libcudart.so.11.0 libcudart.so.12 libcudart.so.13)

$(OUT)/libcuda.so.1: $(DRIVER) $(KERNELS) $(wildcard *.h)
	mkdir -p $(@D)
	$(LINK) -I. $(DRIVER) -x c $(KERNELS) -Wl,-Bsymbolic -ldl

$(OUT)/libnvidia-ml.so.1: management.c $(OUT)/libcuda.so.1
	$(LINK) $<

# Its symbols have the version that its file name gives.
$(OUT)/libcudart.so.%: runtime.c $(OUT)/libcuda.so.1
	$(LINK) $< -Wl,--default-symver $(OUT)/libcuda.so.1
