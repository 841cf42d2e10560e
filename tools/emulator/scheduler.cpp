// Runs a grid one block at a time, and within a block each warp as far ahead as it may go.
#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "runtime.h"

uint3 blockIdx, blockDim, gridDim;
extern "C" char __ehdr_start[];  // the linker's name for the start of this library

namespace emulator {

Launch* launch;
Fiber *current, *warp;
unsigned runnable_lanes;
bool reversed;
Context scheduler;

namespace {

constexpr size_t STACK_BYTES = 64 * 1024 + 448;  // the odd part spreads stacks over cache sets
alignas(64) char stacks[MAX_THREADS + 1][STACK_BYTES];
Fiber fibers[MAX_THREADS];
Context python;
int block_threads;

template <class Visit>
void for_each_lane(unsigned lanes, Visit visit) {
  for (int lane = 0; lane < WARP; lane++)
    if (lanes >> lane & 1) visit(lane);
}

Context new_context(int stack, void (*entry)()) {
  // A function expects a return address on top of a 16-byte aligned stack.
  return {stacks[stack] + STACK_BYTES - sizeof(void*), nullptr, reinterpret_cast<void*>(entry)};
}

// A fiber serves the same thread of every block.
void run_thread() {
  for (;;) {
    launch->kernel(launch->arguments);
    wait_for(Wait::End, "the end of the kernel");
  }
}

bool waits_together(const Fiber& a, const Fiber& b) {
  // Only __syncwarp is meant to be met from different branches.
  return a.wait == b.wait && a.mask == b.mask && (a.site == b.site || a.wait == Wait::WarpBarrier);
}

void complete_warp_operation(Wait wait, unsigned lanes) {
  if (wait == Wait::Shuffle) {
    for_each_lane(lanes, [&](int lane) {
      Fiber& fiber = warp[lane];
      if (!(lanes >> fiber.source_lane & 1)) {
        current = &fiber;
        fail(nullptr, "shuffle from inactive lane %d at %s", fiber.source_lane, fiber.site);
      }
      fiber.result = warp[fiber.source_lane].value;
    });
  } else if (wait == Wait::Vote) {
    unsigned votes = 0;
    for_each_lane(lanes, [&](int lane) { votes |= warp[lane].value << lane; });
    for_each_lane(lanes, [&](int lane) { warp[lane].result = votes; });
  } else if (launch->checked) {
    memory::pass_warp_barrier(warp->thread, lanes);
  }
}

// Completes each warp operation whose lanes have all arrived, and returns those lanes.
unsigned release_lanes(unsigned existing) {
  unsigned released = 0;
  for (unsigned left = existing; left; left &= (left - 1) & ~released) {
    int lane = __builtin_ctz(left);
    Fiber& first = warp[lane];
    if (first.wait == Wait::End || first.wait == Wait::Barrier) continue;
    if (!(first.mask >> lane & 1)) {
      current = &first;
      fail(nullptr, "lane is not in its own mask %#x at %s", first.mask, first.site);
    }
    unsigned lanes = first.mask & existing;
    bool arrived = true;
    for_each_lane(lanes, [&](int other) { arrived &= waits_together(first, warp[other]); });
    if (!arrived) continue;
    complete_warp_operation(first.wait, lanes);
    released |= lanes;
  }
  return released;
}

void run_warp(int first_thread) {
  warp = fibers + first_thread;
  unsigned existing = ~0u >> (WARP - std::min(WARP, block_threads - first_thread));
  for (runnable_lanes = existing; runnable_lanes; runnable_lanes = release_lanes(existing))
    switch_context(&scheduler, &take_runnable_lane()->context);
}

// No thread can go on by itself now, so all must be at one barrier, or all at the end.
void check_threads_agree() {
  for (Fiber* fiber = fibers; fiber < fibers + block_threads; fiber++) {
    current = fiber;
    if (current->wait != Wait::End && current->wait != Wait::Barrier)
      fail(nullptr, "warp operation at %s waits for lanes of mask %#x that never arrive",
           current->site, current->mask);
    if (current->site != fibers->site)
      fail(nullptr, "divergent barrier: thread 0 is at %s and another at %s", fibers->site,
           current->site);
  }
}

void run_block() {
  int warps = (block_threads + WARP - 1) / WARP;
  if (launch->checked) memory::begin_block();
  for (;;) {
    for (int i = 0; i < warps; i++) run_warp(WARP * (reversed ? warps - 1 - i : i));
    check_threads_agree();
    if (fibers->wait == Wait::End) return;
    if (launch->checked) memory::pass_barrier();
  }
}

uint3 unflatten(Word i, uint3 size) {
  return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
}

// A fiber too, so that `fail` leaves the scheduler in the same way as it leaves a kernel.
void run_grid() {
  Word blocks = Word(gridDim.x) * gridDim.y * gridDim.z;
  for (Word i = 0; i < blocks; i++) {
    blockIdx = unflatten(reversed ? blocks - 1 - i : i, gridDim);
    run_block();
  }
  switch_context(&scheduler, &python);
}

}  // namespace

bool is_on_own_stack(const char* address) {
  return size_t(address - stacks[current->thread]) < STACK_BYTES;
}

void fail(void* caller, const char* format, ...) {
  char cause[400];
  va_list values;
  va_start(values, format);
  vsnprintf(cause, sizeof cause, format, values);
  va_end(values);
  snprintf(launch->fault, sizeof launch->fault, "%s [block (%u, %u, %u), thread %d]", cause,
           blockIdx.x, blockIdx.y, blockIdx.z, current->thread);
  if (caller) launch->fault_offset = static_cast<char*>(caller) - 1 - __ehdr_start;
  Context abandoned;
  switch_context(&abandoned, &python);
  __builtin_unreachable();
}

extern "C" [[gnu::visibility("default")]] void emulator_launch(Launch* request) {
  launch = request;
  gridDim = launch->grid;
  blockDim = launch->block;
  reversed = launch->reversed;
  block_threads = blockDim.x * blockDim.y * blockDim.z;
  for (int thread = 0; thread < block_threads; thread++) {
    fibers[thread].context = new_context(thread, run_thread);
    fibers[thread].thread = thread;
    fibers[thread].index = unflatten(thread, blockDim);
  }
  if (launch->checked) memory::begin_launch();
  Context grid = new_context(MAX_THREADS, run_grid);
  switch_context(&python, &grid);
  current = nullptr;
  if (launch->checked) memory::end_launch();
}

}  // namespace emulator
