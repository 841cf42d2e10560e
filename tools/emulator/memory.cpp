// Checks each load and store of a kernel. gcc's -fsanitize options make the kernel call the hooks
// at the end of this file; the sanitizers' own libraries are not linked.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime.h"

// The linker's ends of this library's code and data. Unless hidden, they would be Python's.
extern "C" [[gnu::visibility("hidden")]] char _etext[], _edata[];

namespace emulator {
namespace {

enum Kind { READ, WRITE, ATOMIC };
const char* const KIND_NAMES[] = {"read", "write", "atomic"};

struct Access {
  unsigned phase;  // 0 if there was no access
  unsigned thread : 10;
  unsigned warp_clock : 22;
};

// Two reads, or atomics, are kept: the thread that comes next cannot have made both.
struct History {
  Access write, reads[2], atomics[2];
};

struct Region {
  char* start;
  size_t bytes;
  bool writable, shared;
  int grain_log2;      // one History covers this many bytes
  History* histories;  // null until the first access
};

std::vector<Region> regions;

// A phase lasts from one barrier to the next, and is numbered through the whole launch.
unsigned phase, first_phase_of_block;
// [thread][lane]: the thread has synchronised with that lane's accesses made before this clock.
unsigned warp_clocks[MAX_THREADS][WARP];

std::vector<Region>& static_shared() {
  static std::vector<Region> declared;  // filled while the library loads
  return declared;
}

History* new_histories(const Region& region, int grain_log2) {
  // calloc, because untouched pages of a large array then cost nothing
  return static_cast<History*>(calloc((region.bytes >> grain_log2) + 1, sizeof(History)));
}

// Follows a kernel that touches less than a whole element, as one that packs bytes into words does.
void refine_grain(Region& region, int grain_log2) {
  History* finer = new_histories(region, grain_log2);
  if (region.histories)
    for (size_t i = 0; i < region.bytes >> grain_log2; i++)
      finer[i] = region.histories[i >> (region.grain_log2 - grain_log2)];
  free(region.histories);
  region.histories = finer;
  region.grain_log2 = grain_log2;
}

bool is_unordered(Access earlier, const Region& region) {
  if (earlier.phase < first_phase_of_block) return earlier.phase && !region.shared;
  if (earlier.phase < phase || earlier.thread == current->thread) return false;
  return earlier.thread / WARP != current->thread / WARP ||
         earlier.warp_clock >= warp_clocks[current->thread][earlier.thread % WARP];
}

void record(History& history, const Region& region, Kind kind, void* caller) {
  auto check = [&](Access earlier, Kind earlier_kind) {
    if (is_unordered(earlier, region))
      fail(caller, "race in %s memory: %s after %s by thread %d%s",
           region.shared ? "shared" : "global", KIND_NAMES[kind], KIND_NAMES[earlier_kind],
           earlier.thread, earlier.phase < first_phase_of_block ? " of another block" : "");
  };
  check(history.write, WRITE);
  if (kind != READ)
    for (Access read : history.reads) check(read, READ);
  if (kind != ATOMIC)
    for (Access atomic : history.atomics) check(atomic, ATOMIC);
  if (region.shared && kind != WRITE && history.write.phase < first_phase_of_block)
    fail(caller, "%s of unwritten shared memory", KIND_NAMES[kind]);

  unsigned thread = current->thread;
  Access now{phase, thread, warp_clocks[thread][thread % WARP]};
  if (kind == WRITE) {
    history.write = now;
  } else {
    Access* pair = kind == READ ? history.reads : history.atomics;
    pair[is_unordered(pair[0], region)] = now;
  }
}

bool is_private(const char* address, Kind kind) {
  auto within = [&](const void* start, size_t bytes) {
    return size_t(address - static_cast<const char*>(start)) < bytes;
  };
  if (is_on_own_stack(address)) return true;
  return kind == READ && (within(&current, sizeof current) || within(current, sizeof *current) ||
                          within(&blockIdx, sizeof(uint3)) || within(&blockDim, sizeof(uint3)) ||
                          within(&gridDim, sizeof(uint3)) ||
                          within(_etext, _edata - _etext));  // constant tables
}

void check_access(void* pointer, size_t bytes, Kind kind, void* caller) {
  char* address = static_cast<char*>(pointer);
  if (!current || is_private(address, kind)) return;
  for (Region& region : regions) {
    size_t offset = address - region.start;
    if (offset >= region.bytes || offset + bytes > region.bytes) continue;
    if (kind == READ) (region.shared ? launch->shared_loads : launch->global_loads)++;
    if (!region.writable) {
      if (kind != READ) fail(caller, "%s through a const pointer", KIND_NAMES[kind]);
      return;
    }
    int grain_log2 = std::min(region.grain_log2, __builtin_ctzl(offset | bytes));
    if (!region.histories || grain_log2 < region.grain_log2) refine_grain(region, grain_log2);
    for (size_t i = offset >> grain_log2; i < (offset + bytes) >> grain_log2; i++)
      record(region.histories[i], region, kind, caller);
    return;
  }
  fail(caller, "out-of-bounds %s of %zu bytes", KIND_NAMES[kind], bytes);
}

}  // namespace

alignas(16) char dynamic_storage[GUARD_BYTES + MAX_SHARED_BYTES + GUARD_BYTES];

void declare_shared(void* start, size_t bytes) {
  static_shared().push_back({static_cast<char*>(start), bytes, true, true, 2, nullptr});
}

void check_atomic(void* address, size_t bytes, void* caller) {
  if (reinterpret_cast<size_t>(address) % bytes) fail(caller, "misaligned atomic");
  check_access(address, bytes, ATOMIC, caller);
}

void memory::begin_launch() {
  regions = {{dynamic_shared, launch->dynamic_shared_bytes, true, true, 2, nullptr}};
  for (size_t i = 0; i < launch->buffer_count; i++) {
    const Buffer& buffer = launch->buffers[i];
    regions.push_back({buffer.start, buffer.bytes, buffer.writable != 0, false,
                       __builtin_ctzl(buffer.item_bytes), nullptr});
  }
  regions.insert(regions.end(), static_shared().begin(), static_shared().end());
  phase = 0;
}

void memory::begin_block() {
  first_phase_of_block = ++phase;
  memset(warp_clocks, 0, blockDim.x * blockDim.y * blockDim.z * sizeof warp_clocks[0]);
}

void memory::pass_barrier() { phase++; }

void memory::pass_warp_barrier(int first_thread, unsigned lanes) {
  unsigned merged[WARP] = {};
  for (int lane = 0; lane < WARP; lane++) {
    if (!(lanes >> lane & 1)) continue;
    unsigned* clocks = warp_clocks[first_thread + lane];
    clocks[lane]++;
    for (int other = 0; other < WARP; other++)
      merged[other] = std::max(merged[other], clocks[other]);
  }
  for (int lane = 0; lane < WARP; lane++)
    if (lanes >> lane & 1) memcpy(warp_clocks[first_thread + lane], merged, sizeof merged);
}

void memory::end_launch() {
  for (Region& region : regions) free(region.histories);
}

#define CALLER __builtin_return_address(0)
#define ACCESS_HOOKS(bytes)                                                           \
  void __tsan_read##bytes(void* at) { check_access(at, bytes, READ, CALLER); }        \
  void __tsan_write##bytes(void* at) { check_access(at, bytes, WRITE, CALLER); }
#define UNDEFINED_HOOK(name, cause) \
  void __ubsan_handle_##name() { fail(CALLER, "undefined behaviour: " cause); }

extern "C" {
void __tsan_init() {}
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
void __tsan_read_range(void* at, size_t bytes) { check_access(at, bytes, READ, CALLER); }
void __tsan_write_range(void* at, size_t bytes) { check_access(at, bytes, WRITE, CALLER); }
UNDEFINED_HOOK(add_overflow, "signed overflow in +")
UNDEFINED_HOOK(sub_overflow, "signed overflow in -")
UNDEFINED_HOOK(mul_overflow, "signed overflow in *")
UNDEFINED_HOOK(negate_overflow, "signed overflow in negation")
UNDEFINED_HOOK(divrem_overflow, "division by zero, or its overflow")
UNDEFINED_HOOK(shift_out_of_bounds, "shift out of range")
UNDEFINED_HOOK(float_cast_overflow, "float does not fit the integer")
UNDEFINED_HOOK(out_of_bounds, "out-of-bounds array index")
UNDEFINED_HOOK(type_mismatch_v1, "misaligned access")
UNDEFINED_HOOK(missing_return, "function ends without returning a value")
}

}  // namespace emulator
