// Handlers for test_ffi.py, written as a user of jax.ffi would. nvcc builds those for a GPU too.
#include <sstream>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Bytes = ffi::ResultBuffer<ffi::U8>;
using Floats = ffi::Buffer<ffi::F32>;
using FloatResult = ffi::ResultBuffer<ffi::F32>;

// Copies bytes as they lie in memory.
static ffi::Error Copy(ffi::AnyBuffer x, ffi::Result<ffi::AnyBuffer> y) {
  if (x.size_bytes() != y->size_bytes()) return ffi::Error::InvalidArgument("the sizes differ");
  std::copy_n(static_cast<char *>(x.untyped_data()), x.size_bytes(), static_cast<char *>(y->untyped_data()));
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(copy, Copy, ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

static ffi::Error Describe(ffi::AnyBuffer x, Bytes text, int8_t small, double real, bool flag, std::string_view name,
                           ffi::Span<const int32_t> list, ffi::Dictionary inner) {
  std::ostringstream out;
  for (int64_t extent : x.dimensions()) out << extent << "x";
  out << " " << +small << " " << real << " " << flag << " " << name << " " << *inner.get<float>("depth");
  for (int32_t item : list) out << " " << item;
  std::fill_n(text->typed_data(), text->element_count(), ' ');
  out.str().copy(reinterpret_cast<char *>(text->typed_data()), text->element_count());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(describe, Describe,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::Buffer<ffi::U8>>()
                                  .Attr<int8_t>("small")
                                  .Attr<double>("real")
                                  .Attr<bool>("flag")
                                  .Attr<std::string_view>("name")
                                  .Attr<ffi::Span<const int32_t>>("list")
                                  .Attr<ffi::Dictionary>("inner"));

// y += scale * x, where y is aliased. The products go through scratch memory.
#ifdef __CUDACC__
__global__ void Scale(float *products, const float *x, float scale) { products[blockIdx.x] = scale * x[blockIdx.x]; }
__global__ void Add(float *y, const float *products) { y[blockIdx.x] += products[blockIdx.x]; }

static ffi::Error AccumulateOnGpu(cudaStream_t stream, ffi::ScratchAllocator scratch, Floats x, Floats, FloatResult y,
                                  float scale) {
  auto *products = static_cast<float *>(*scratch.Allocate(x.size_bytes()));
  Scale<<<x.element_count(), 1, 0, stream>>>(products, x.typed_data(), scale);
  Add<<<x.element_count(), 1, 0, stream>>>(y->typed_data(), products);
  return cudaGetLastError() == cudaSuccess ? ffi::Error::Success() : ffi::Error::Internal("the launch failed");
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(accumulate_on_gpu, AccumulateOnGpu,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Ret<Floats>()
                                  .Attr<float>("scale"));
#endif

static ffi::Error Accumulate(ffi::ScratchAllocator scratch, Floats x, Floats, FloatResult y, float scale) {
  auto *products = static_cast<float *>(*scratch.Allocate(x.size_bytes()));
  for (size_t i = 0; i < x.element_count(); i++) products[i] = scale * x.typed_data()[i];
  for (size_t i = 0; i < x.element_count(); i++) y->typed_data()[i] += products[i];
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    accumulate, Accumulate,
    ffi::Ffi::Bind().Ctx<ffi::ScratchAllocator>().Arg<Floats>().Arg<Floats>().Ret<Floats>().Attr<float>("scale"));

// Each element is written by a task of its own. It fails beyond 40 of them.
static ffi::Future Scatter(ffi::ThreadPool pool, FloatResult y) {
  ffi::CountDownPromise promise(y->element_count());
  ffi::Future future(promise);
  for (size_t i = 0; i < y->element_count(); i++) {
    pool.Schedule([=, data = y->typed_data()]() mutable {
      data[i] = i;
      promise.CountDown(i == 40 ? ffi::Error::InvalidArgument("too long") : ffi::Error::Success());
    });
  }
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(scatter, Scatter, ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Ret<Floats>());

extern "C" {
int live_counters;
}

struct Counter {
  static ffi::TypeId id;
  explicit Counter(float start) : count(start) { live_counters++; }
  ~Counter() { live_counters--; }
  float count;
};
ffi::TypeId Counter::id = {};

extern "C" {
ffi::TypeId *counter_id() { return &Counter::id; }
ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();
}

static ffi::ErrorOr<std::unique_ptr<Counter>> StartCounting(float start) { return std::make_unique<Counter>(start); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(start_counting, StartCounting, ffi::Ffi::BindInstantiate().Attr<float>("start"));

static ffi::Error Count(Counter *counter, FloatResult y) {
  y->typed_data()[0] = counter->count++;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(count, Count, ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Floats>());

extern "C" void untyped(void *result, void **operands, const char *opaque, size_t length) {
  *static_cast<float *>(result) = *static_cast<float *>(operands[0]) + opaque[length - 1];
}
