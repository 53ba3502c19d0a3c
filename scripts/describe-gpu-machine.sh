#!/bin/sh
# Prints what a reader of GPU test logs needs to know about the machine. Usage: describe-gpu-machine.sh BINARY

show() {
    command -v "$1" >/dev/null || return 0
    printf '\n$ %s\n' "$*"
    "$@"
}

show "$1" --version
show uname -srm
show grep PRETTY_NAME /etc/os-release
show getconf GNU_LIBC_VERSION
show id -u
show nproc
show df -h /dev/shm
show printenv LD_LIBRARY_PATH CUDA_PATH ROCM_PATH
show mpirun --version
show python3 --version
show sh -c '/sbin/ldconfig -p | grep -E "libcuda\.|nvidia-ml|[nr]ccl|blas[Ll]t|nvrtc|hiprtc|amdhip"'
show nvidia-smi
show rocm-smi
