# Builds the test double into $(OUT)/lib and $(OUT)/cuda/lib. See README.md.
OUT ?= ../../target/double
ROOT := $(abspath $(OUT))
OBJ := $(ROOT)/obj
LIB := $(ROOT)/lib
CUDA_LIB := $(ROOT)/cuda/lib
CORE := $(LIB)/libcollbench_double.so
ROCM := $(addprefix $(LIB)/,libamdhip64.so.7 libhiprtc.so.7 librccl.so.1 libhipblaslt.so.1)
CUDA := $(addprefix $(CUDA_LIB)/,libcuda.so.1 libnvrtc.so.13 libnccl.so.2 libcublasLt.so.13)
FLAGS := -std=c++17 -Wall -Wextra -Werror -pthread -fPIC -I.
# Only the code that touches every element is worth optimising.
$(OBJ)/rccl.o $(OBJ)/hipblaslt.o: FLAGS += -O2 -ftree-vectorize -fvect-cost-model=dynamic -fwrapv -march=native

# The rename keeps concurrent builds safe.
define build
@mkdir -p $(@D)
$(CXX) $(FLAGS) $(1) -o $@.$$$$ && mv $@.$$$$ $@
endef
LINK = -shared $(filter %.o,$^) $(filter $(CORE),$^) -Wl,-soname,$(@F),-rpath,$(LIB),-z,nodelete,-z,defs -ldl

.PHONY: all check
all: $(ROCM) $(CUDA)

# A folder is one translation unit, which builds several times faster.
.SECONDEXPANSION:
$(OBJ)/%.o: $$(wildcard $$*/*) $(wildcard */*.hpp) Makefile
	$(call build,-c $(addprefix -include ,$(filter %.cpp,$^)) -x c++ /dev/null)

$(CORE): $(OBJ)/core.o
	$(call build,$(LINK))

$(LIB)/libamdhip64.so.7: $(OBJ)/hip.o
$(LIB)/libhiprtc.so.7: $(OBJ)/hiprtc.o
$(LIB)/librccl.so.1: $(OBJ)/rccl.o
$(LIB)/libhipblaslt.so.1: $(OBJ)/hipblaslt.o
$(ROCM): $(CORE)
	$(call build,$(LINK))

$(CUDA_LIB)/libcuda.so.1: $(OBJ)/cuda.o $(OBJ)/hip.o
$(CUDA_LIB)/libnvrtc.so.13: $(OBJ)/nvrtc.o $(OBJ)/hiprtc.o
$(CUDA_LIB)/libnccl.so.2: $(OBJ)/rccl.o
$(CUDA_LIB)/libcublasLt.so.13: $(OBJ)/cublaslt.o $(OBJ)/hipblaslt.o
$(CUDA): $(CORE) cuda-exports.map
	$(call build,$(LINK) -Xlinker --version-script=cuda-exports.map)

$(ROOT)/self-test: $(OBJ)/check.o $(ROCM) $(CUDA)
	$(call build,$^ -Xlinker -rpath=$(LIB):$(CUDA_LIB))
check: $(ROOT)/self-test
	$<
