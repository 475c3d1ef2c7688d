#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <fmt/format.h>

#include "backends/cuda/lowering.h"
#include "vision/fields.h"

/// What the lowerings of the tasks' decoders share.
namespace foveal::cuda {

/// `count` columns of an input as [B,N,count], or with 0 all that follow.
inline View field_view(Lowering& lowering, const vision::HeadShape& head, std::size_t input,
                       vision::Field field, std::int64_t count) {
  const View whole = lowering.input(input);
  const std::int64_t width = head.columns_in(whole.count());
  const View view =
      head.columns_first
          ? lowering.reshape(whole, {head.images, width, head.rows}).permuted({0, 2, 1})
          : lowering.reshape(whole, {head.images, head.rows, width});
  const std::int64_t first = field.first_of(width);
  return view.sliced(2, first, count > 0 ? count : width - first);
}

/// `is_wanted(class)`, which is true of every class if none is named.
inline std::string wanted_source(std::span<const std::int64_t> classes) {
  std::string cases;
  for (const std::int64_t id : classes) cases += fmt::format("case {}: ", id);
  const std::string body =
      classes.empty()
          ? "return true;"
          : fmt::format("switch (id) {{ {}return true; default: return false; }}", cases);
  return fmt::format("FOVEAL_DEVICE bool is_wanted(int id) {{ {} }}\n", body);
}

}  // namespace foveal::cuda
