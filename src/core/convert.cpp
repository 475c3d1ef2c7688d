#include "core/convert.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/error.h"

namespace foveal {
namespace {

// The compiler's _Float16 goes through a library call that is ten times slower than this, and
// every weight of a model passes here when it loads.
struct Half {
  std::uint16_t bits;

  static Half from(float value) {
    const auto raw = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t sign = (raw >> 16) & 0x8000;
    const std::uint32_t magnitude = raw & 0x7fffffff;
    std::uint32_t rest = 0;
    if (magnitude >= 0x47800000) {
      rest = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000) {
      // Adding 0.5 leaves the subnormal result in the low bits, rounded to even.
      rest = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    } else {
      rest = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    return {static_cast<std::uint16_t>(sign | rest)};
  }

  float value() const {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t rest = (bits & 0x7fffU) << 13;
    if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | rest | 0x7f800000);
    return std::bit_cast<float>(sign | rest) * 0x1p112F;
  }
};

struct BFloat {
  std::uint16_t bits;

  static BFloat from(float value) {
    if (std::isnan(value)) return {0x7fc0};
    const auto raw = std::bit_cast<std::uint32_t>(value);
    return {static_cast<std::uint16_t>((raw + 0x7fff + ((raw >> 16) & 1)) >> 16)};
  }

  float value() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_class_v<From>) {
    return cast<To>(value.value());
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    // C++ leaves values out of range undefined.
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(std::numeric_limits<To>::max())) {
      return std::numeric_limits<To>::max();
    }
    return value <= -0x1p63 ? std::numeric_limits<To>::min()
           : value < 0      ? static_cast<To>(static_cast<std::int64_t>(value))
                            : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class Body>
void with_type(DType dtype, Body body) {
  switch (dtype) {
    case DType::f32:
      return body(float{});
    case DType::f16:
      return body(Half{});
    case DType::bf16:
      return body(BFloat{});
    case DType::f64:
      return body(double{});
    case DType::i8:
      return body(std::int8_t{});
    case DType::i16:
      return body(std::int16_t{});
    case DType::i32:
      return body(std::int32_t{});
    case DType::i64:
      return body(std::int64_t{});
    case DType::u8:
      return body(std::uint8_t{});
    case DType::u16:
      return body(std::uint16_t{});
    case DType::u32:
      return body(std::uint32_t{});
    case DType::u64:
      return body(std::uint64_t{});
    case DType::boolean:
      return body(bool{});
  }
}

}  // namespace

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.device().is_cuda()) fail("cannot convert a tensor on {}", tensor.device().str());
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  with_type(tensor.dtype(), [&]<class From>(From) {
    with_type(dtype, [&]<class To>(To) {
      const auto* from = static_cast<const From*>(tensor.data());
      auto* to = static_cast<To*>(result.data());
      const std::size_t count = tensor.size();
      for (std::size_t i = 0; i < count; ++i) to[i] = cast<To>(from[i]);
    });
  });
  return result;
}

Tensor zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

}  // namespace foveal
