#include "foveal/output.h"

#include "arrays.h"
#include "foveal/unstable/fail.h"

namespace foveal::python {
namespace {

nb::object draw_on(nb::handle image, const Result& result, std::string_view channel_order) {
  const Images given(image, channel_order);
  if (!given.single()) fail("got a sequence of images; expected one");
  return to_python(without_gil([&] { return draw(given.all().front(), result); }));
}

void bind_output(nb::module_& module) {
  module.def("draw", &draw_on, "image"_a.none(), "result"_a, nb::kw_only(),
             "channel_order"_a = "rgb",
             "A copy of the image with the result drawn on it. A BGR array gives a BGR array.");
  module.def("to_json", nb::overload_cast<const Result&>(&to_json), "result"_a,
             "The result as in a JSON line, without the members that describe the image.");
  module.def("output_formats", &output_formats, "The names that a stream's `format` takes.");
}

const Binding kOutputBinding(bind_output);

}  // namespace
}  // namespace foveal::python
