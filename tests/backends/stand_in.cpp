// A device for machines with no GPU. It computes on the CPU, but its tensors do not mix with the CPU's, it counts its
// memory, and it can be told to lack an operator or to run out.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <malloc.h>
#include <torch/library.h>

extern "C" {
long used = 0, peak = 0, largest = 1L << 60, calls = 0;
char missing[64] = "";
}

namespace {
constexpr auto kDevice = c10::DeviceType::PrivateUse1;
const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

struct Allocator : c10::Allocator {
  static void release(void* data) { used -= malloc_usable_size(data), free(data); }
  c10::DataPtr allocate(size_t size) override {
    TORCH_CHECK(long(size) <= largest, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`");
    void* data = aligned_alloc(64, (size / 64 + 1) * 64);
    peak = std::max(peak, used += malloc_usable_size(data));
    return {data, data, release, c10::Device(kDevice, 0)};
  }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
} allocator;

struct Hooks : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};
const bool registered = (at::RegisterPrivateUse1HooksInterface(new Hooks), c10::SetAllocator(kDevice, &allocator), true);

at::Tensor on_cpu(const at::Tensor& t) {
  return t.is_cpu() ? t : at::from_blob(t.data_ptr(), t.sizes(), t.strides(), t.options().device(at::kCPU));
}

using Type = std::optional<at::ScalarType>;
template <typename... Rest>
at::Tensor strided(at::IntArrayRef sizes, at::IntArrayRef strides, Type type, Rest...) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys, c10::dtype_or_default(type));
}

at::Tensor empty(at::IntArrayRef sizes, Type type, std::optional<at::Layout>, std::optional<at::Device>,
                 std::optional<bool>, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, c10::dtype_or_default(type), format);
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool) { return on_cpu(to).copy_(on_cpu(from)), to; }

at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    auto fresh = at::detail::empty_generic(from.sizes(), &allocator, kKeys, to.scalar_type(), std::nullopt);
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    to.unsafeGetTensorImpl()->set_sizes_contiguous(from.sizes());
  }
  return copy_from(from, to, false);
}

at::Tensor convolve(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                    at::IntArrayRef extra, int64_t groups) {
  TORCH_CHECK(x.device() == weight.device(), "Expected all tensors to be on the same device");
  auto own = bias && bias->defined() ? std::optional(on_cpu(*bias)) : std::nullopt;
  return at::convolution(on_cpu(x), on_cpu(weight), own, stride, padding, dilation, transposed, extra, groups).to(x.device());
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& name = op.schema().name();
  TORCH_CHECK_NOT_IMPLEMENTED(name != missing, "The operator '", name, "' is not currently implemented for this device.");
  for (const auto& each : torch::jit::last(stack, op.schema().arguments().size())) {
    bool is_stray = each.isTensor() && each.toTensor().defined() && each.toTensor().is_cpu() && each.toTensor().dim();
    TORCH_CHECK(!is_stray, "Expected all tensors to be on the same device, in ", name);
  }
  ++calls;
  at::native::cpu_fallback(op, stack);
}
}  // namespace

namespace at::detail {
C10_REGISTER_GUARD_IMPL(PrivateUse1, c10::impl::NoOpDeviceGuardImpl<kDevice>);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", strided<std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>>);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_and_resize);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("convolution_overrideable", convolve);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>()); }
