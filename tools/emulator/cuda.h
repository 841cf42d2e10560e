// The part of CUDA C++ that kernels may use. NVRTC has accepted a file before it gets here, so
// these definitions may take more types than CUDA's do.
#pragma once

#include <math.h>
#include <stdlib.h>

#include <type_traits>
#include <utility>

#include "fibers.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (emulator::current->index)
constexpr int warpSize = emulator::WARP;

namespace emulator {

template <class To, class From>
[[gnu::always_inline]] inline To copy_bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

EMULATOR_CODE Word argument(const Word* words, size_t i) { return words[i]; }

// Calls a kernel with arguments that Python packed one to a word.
template <class... Parameters, size_t... I>
[[gnu::always_inline]] inline void call(void (*kernel)(Parameters...), const Word* words,
                                        std::index_sequence<I...>) {
  kernel(copy_bits<Parameters>(argument(words, I))...);
}

}  // namespace emulator

// Shared memory. build.py turns each __shared__ declaration into a struct followed by these macros.

namespace emulator {

template <class Declaration, int Number, class T, size_t Alignment>
struct Shared {
  // The value gets the alignment that it asks for and no more, since a GPU promises no more.
  struct alignas(GUARD_BYTES) Guarded {
    char before[GUARD_BYTES + Alignment];
    T value;
    char after[GUARD_BYTES];
  };
  static inline Guarded storage;
  static inline const bool declared =
      (declare_shared(const_cast<std::remove_cv_t<T>*>(&storage.value), sizeof(T)), true);
  static constexpr T& value() { return (void)&declared, storage.value; }
};

}  // namespace emulator

#define EMULATOR_STATIC_SHARED(Declaration, number, name)                                        \
  static constexpr auto& name = emulator::Shared<Declaration, number, decltype(Declaration::name), \
                                                 __alignof__(Declaration::name)>::value();
#define EMULATOR_DYNAMIC_SHARED(Declaration, number, name) \
  const auto name =                                        \
      reinterpret_cast<std::decay_t<decltype(Declaration::name)>>(emulator::dynamic_shared);

// Barriers and warp operations are macros so that each knows its place in the source.

namespace emulator {

enum class From { Lane, Below, Above, Xor };

template <From from, class T>
[[gnu::always_inline]] inline auto shuffle(const char* site, unsigned mask, T value, int step,
                                           int width = WARP) {
  int lane = current->thread % WARP, first = lane & -width, last = first + width - 1;
  int source = from == From::Lane    ? first + (step & (width - 1))
               : from == From::Below ? lane - (step & 31)
               : from == From::Above ? lane + (step & 31)
                                     : lane ^ (step & 31);
  if (source > last || (from == From::Below && source < first)) source = lane;
  return copy_bits<decltype(+value)>(
      wait_for(Wait::Shuffle, site, mask, copy_bits<Word>(+value), source));
}

[[gnu::always_inline]] inline unsigned vote(const char* site, unsigned mask, int predicate) {
  return wait_for(Wait::Vote, site, mask, predicate != 0);
}

[[gnu::always_inline]] inline void warp_barrier(const char* site, unsigned mask = ~0u) {
  wait_for(Wait::WarpBarrier, site, mask);
}

}  // namespace emulator

#define EMULATOR_QUOTE(text) #text
#define EMULATOR_TEXT(macro) EMULATOR_QUOTE(macro)
#define EMULATOR_SITE __FILE__ ":" EMULATOR_TEXT(__LINE__)

#define __syncthreads() ((void)emulator::wait_for(emulator::Wait::Barrier, EMULATOR_SITE))
#define __syncwarp(...) emulator::warp_barrier(EMULATOR_SITE __VA_OPT__(, ) __VA_ARGS__)
#define __ballot_sync(...) emulator::vote(EMULATOR_SITE, __VA_ARGS__)
#define __any_sync(...) int(__ballot_sync(__VA_ARGS__) != 0)
#define __all_sync(mask, ...) int(__ballot_sync(mask, !int(__VA_ARGS__)) == 0)
#define __shfl_sync(...) emulator::shuffle<emulator::From::Lane>(EMULATOR_SITE, __VA_ARGS__)
#define __shfl_up_sync(...) emulator::shuffle<emulator::From::Below>(EMULATOR_SITE, __VA_ARGS__)
#define __shfl_down_sync(...) emulator::shuffle<emulator::From::Above>(EMULATOR_SITE, __VA_ARGS__)
#define __shfl_xor_sync(...) emulator::shuffle<emulator::From::Xor>(EMULATOR_SITE, __VA_ARGS__)

// Atomics are on integers only: a float sum would depend on the order of the threads.

#ifdef __SANITIZE_THREAD__
#define EMULATOR_CHECK_ATOMIC(at) emulator::check_atomic(at, sizeof *at, __builtin_return_address(0))
#else
#define EMULATOR_CHECK_ATOMIC(at)
#endif
#define EMULATOR_ATOMIC(name, T, updated) \
  EMULATOR_CODE T name(T* at, T value) {  \
    EMULATOR_CHECK_ATOMIC(at);            \
    T old = *at;                          \
    *at = updated;                        \
    return old;                           \
  }
#define EMULATOR_ATOMICS(name, updated)    \
  EMULATOR_ATOMIC(name, int, updated)      \
  EMULATOR_ATOMIC(name, unsigned, updated) \
  EMULATOR_ATOMIC(name, unsigned long long, updated)

EMULATOR_ATOMICS(atomicAdd, emulator::Word(old) + value)
EMULATOR_ATOMICS(atomicExch, value)
EMULATOR_ATOMICS(atomicOr, old | value)
EMULATOR_ATOMICS(atomicMin, value < old ? value : old)
EMULATOR_ATOMICS(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicMin, long long, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, long long, value > old ? value : old)

// Vector types

#define EMULATOR_VECTOR2(name, T)                  \
  struct alignas(2 * sizeof(T)) name { T x, y; }; \
  inline name make_##name(T x, T y) { return {x, y}; }
#define EMULATOR_VECTOR4(name, T)                        \
  struct alignas(4 * sizeof(T)) name { T x, y, z, w; }; \
  inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

EMULATOR_VECTOR2(int2, int)
EMULATOR_VECTOR2(uint2, unsigned)
EMULATOR_VECTOR2(float2, float)
EMULATOR_VECTOR4(uchar4, unsigned char)
EMULATOR_VECTOR4(short4, short)
EMULATOR_VECTOR4(ushort4, unsigned short)
EMULATOR_VECTOR4(int4, int)
EMULATOR_VECTOR4(uint4, unsigned)
EMULATOR_VECTOR4(float4, float)

// Intrinsics

template <class T>
T __ldg(const T* at) { return *at; }

template <class A, class B, class T = decltype(A() + B())>
constexpr T min(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return fmin(T(a), T(b));
  return T(b) < T(a) ? b : a;
}

template <class A, class B, class T = decltype(A() + B())>
constexpr T max(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return fmax(T(a), T(b));
  return T(a) < T(b) ? b : a;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline int __float_as_int(float value) { return emulator::copy_bits<int>(value); }
inline unsigned __float_as_uint(float value) { return emulator::copy_bits<unsigned>(value); }
inline float __int_as_float(int bits) { return emulator::copy_bits<float>(bits); }
inline float __uint_as_float(unsigned bits) { return emulator::copy_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return emulator::copy_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return emulator::copy_bits<double>(bits); }
