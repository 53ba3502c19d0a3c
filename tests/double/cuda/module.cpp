// Modules and kernel launches.
#include "cuda/status.hpp"

namespace fake::cuda {

extern "C" {

int cuModuleLoadData(Handle* module, const char* image) {
    return context_call(__func__, [&] { hip::hipModuleLoadData(module, image); });
}

int cuModuleGetFunction(Handle* function, Handle module, const char* name) {
    return context_call(__func__, [&] { hip::hipModuleGetFunction(function, module, name); });
}

int cuModuleUnload(Handle module) {
    return context_call(__func__, [&] { hip::hipModuleUnload(module); });
}

int cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** arguments,
                   void** extra) {
    return context_call(__func__, [&] {
        hip::hipModuleLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
                                   arguments, extra);
    });
}

}  // extern "C"
}  // namespace fake::cuda
