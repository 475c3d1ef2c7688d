#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "binding.h"
#include "foveal/stream.h"
#include "foveal/unstable/streams.h"

namespace foveal::python {

/// Makes an item's `result` attribute.
using ToPython = nb::object (*)(const Result&);

/// From one path or pattern, or an iterable of them.
std::vector<std::string> to_sources(nb::handle inputs);

/// A Python iterator that owns `job`.
nb::object to_iterator(std::shared_ptr<detail::Job> job, ToPython convert);

/// Adds the method `stream` to the class of a model that C++'s stream() takes.
template <class Model>
void bind_stream(nb::class_<Model>& type, ToPython convert) {
  type.def(
      "stream",
      [convert](const Model& self, nb::handle inputs, std::string_view decoder, bool keep_images,
                const std::optional<std::filesystem::path>& output, const std::string& format,
                bool draw, bool resume, int stride) {
        const std::vector<std::string> sources = to_sources(inputs);
        const StreamOptions options{unstable::parse_decoder(decoder),
                                    keep_images,
                                    output.value_or(""),
                                    format,
                                    draw,
                                    resume,
                                    {},
                                    stride};
        return to_iterator(without_gil([&] { return stream(self, sources, options).job(); }),
                           convert);
      },
      "inputs"_a, nb::kw_only(), "decoder"_a = "auto", "keep_images"_a = false,
      "output"_a = nb::none(), "format"_a = "jsonl", "draw"_a = false, "resume"_a = false,
      "stride"_a = 1,
      "Iterates over the frames of files, folders, patterns, lists and videos, in order. With "
      "`output`, it also writes the results there as it is read, as the command's -o does.");
}

}  // namespace foveal::python
