#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "binding.h"
#include "foveal/stream.h"

namespace foveal::python {

/// A ResultStream of any task, with its result's type hidden.
struct AnyStream {
  /// A frame, and a function that makes its result a Python object.
  using Item = std::pair<Frame, std::function<nb::object()>>;

  /// Both are called without the GIL.
  std::function<std::optional<Item>()> next;
  std::function<void()> close;
};

/// From one path or pattern, or an iterable of them.
std::vector<std::string> to_sources(nb::handle inputs);

StreamOptions to_stream_options(std::string_view decoder, bool keep_images);

/// A Python iterator that owns `stream`.
nb::object to_iterator(AnyStream stream);

/// `convert` turns a Result into a Python object.
template <class Result, class Convert>
nb::object to_iterator(ResultStream<Result> results, Convert convert) {
  const auto stream = std::make_shared<ResultStream<Result>>(std::move(results));
  const auto next = [stream, convert]() -> std::optional<AnyStream::Item> {
    std::optional<FrameResult<Result>> item = stream->next();
    if (!item) return std::nullopt;
    return AnyStream::Item(*item, [convert, result = std::move(item->result)]() mutable {
      return convert(std::move(result));
    });
  };
  return to_iterator(AnyStream{next, [stream] { stream->close(); }});
}

}  // namespace foveal::python
