// What the scheduler and the memory checks know of each other, and of Python.
#pragma once

#include <cstddef>

#include "fibers.h"

namespace emulator {

// Buffer and Launch are mirrored in host_kernel.py.
struct Buffer {
  char* start;
  size_t bytes, item_bytes, writable;
};

struct Launch {
  void (*kernel)(const Word*);
  const Word* arguments;
  const Buffer* buffers;
  size_t buffer_count, dynamic_shared_bytes;
  uint3 grid, block;
  bool checked, reversed;
  // Results:
  size_t global_loads, shared_loads;
  size_t fault_offset;  // of the faulting instruction in the library; 0 if there is none
  char fault[512];
};

extern Launch* launch;

// Ends the launch. `caller` is the return address into the kernel, if there is one.
[[noreturn, gnu::format(printf, 2, 3)]] void fail(void* caller, const char* format, ...);
bool is_on_own_stack(const char* address);

namespace memory {
void begin_launch();
void begin_block();
void pass_barrier();
void pass_warp_barrier(int first_thread, unsigned lanes);
void end_launch();
}  // namespace memory

}  // namespace emulator
