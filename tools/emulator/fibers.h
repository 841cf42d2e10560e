// Each CUDA thread is a fiber, which runs until it waits for other threads or ends.
// A waiting lane hands over to the next lane of its warp; the last one returns to the scheduler.
#pragma once

#if !defined(__x86_64__) || !defined(__linux__)
#error "The emulator switches fibers in x86-64 assembly and runs on Linux only."
#endif

#pragma GCC visibility push(hidden)  // each library has its own state, and reaches it directly

struct uint3 {
  unsigned x, y, z;
};
extern uint3 blockIdx, blockDim, gridDim;

namespace emulator {

using Word = unsigned long long;  // holds any kernel argument or shuffled value

constexpr int WARP = 32;
constexpr int MAX_THREADS = 1024;
constexpr int MAX_SHARED_BYTES = 227 * 1024;
constexpr int GUARD_BYTES = 4096;  // around each shared array, so an overrun misses its neighbours

enum class Wait { End, Barrier, WarpBarrier, Vote, Shuffle };

struct Context {
  void *stack, *frame, *resume;
};

struct Fiber {
  Context context;
  const char* site;  // "file:line" of the wait
  Word value, result;
  Wait wait;
  unsigned mask;
  int source_lane;
  int thread;
  uint3 index;
};

extern Fiber* current;  // null outside a kernel
extern Fiber* warp;     // lane 0 of the running warp
extern unsigned runnable_lanes;
extern bool reversed;
extern Context scheduler;
extern char dynamic_storage[];
inline char* const dynamic_shared = dynamic_storage + GUARD_BYTES;

// Declaring every register clobbered makes the compiler save just the live ones.
[[gnu::always_inline]] inline void switch_context(Context* from, Context* to) {
  asm volatile(
      "lea 1f(%%rip), %%rax\n"
      "mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0)\n"
      "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1)\n"
      "1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}

// Marks the emulator's own code, whose loads and stores are not the kernel's.
#ifdef __SANITIZE_THREAD__
#define EMULATOR_CODE [[gnu::noinline, gnu::no_sanitize("thread", "undefined")]] inline
#else
#define EMULATOR_CODE [[gnu::always_inline]] inline
#endif

[[gnu::always_inline]] inline Fiber* take_runnable_lane() {
  int lane = reversed ? 31 - __builtin_clz(runnable_lanes) : __builtin_ctz(runnable_lanes);
  runnable_lanes ^= 1u << lane;
  return current = warp + lane;
}

EMULATOR_CODE Word wait_for(Wait wait, const char* site, unsigned mask = 0, Word value = 0,
                            int source_lane = 0) {
  Fiber* self = current;
  self->wait = wait;
  self->site = site;
  self->mask = mask;
  self->value = value;
  self->source_lane = source_lane;
  switch_context(&self->context, runnable_lanes ? &take_runnable_lane()->context : &scheduler);
  return current->result;
}

void declare_shared(void* start, unsigned long bytes);
void check_atomic(void* address, unsigned long bytes, void* caller);

}  // namespace emulator

#pragma GCC visibility pop
