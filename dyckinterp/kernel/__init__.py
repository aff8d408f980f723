"""The native kernel, in C++ for CPUs and in CUDA for GPUs, and their bindings. Both give the same bits."""
