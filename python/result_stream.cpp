#include "result_stream.h"

#include <nanobind/typing.h>

#include <filesystem>
#include <mutex>

#include "arrays.h"
#include "core/error.h"
#include "pickling.h"

namespace foveal::python {
namespace {

struct PythonFrame {
  Frame frame;
  nb::object result;
};

class Iterator {
 public:
  explicit Iterator(AnyStream stream) : stream_(std::move(stream)) {}
  Iterator(const Iterator&) = delete;
  Iterator& operator=(const Iterator&) = delete;
  // The stream joins its threads, which may be waiting for the GIL in a callback.
  ~Iterator() {
    without_gil([this] { stream_ = {}; });
  }

  PythonFrame next() {
    std::optional<AnyStream::Item> item = without_gil([this] {
      const std::scoped_lock lock(reader_);
      return stream_.next();
    });
    if (!item) throw nb::stop_iteration();
    auto& [frame, result] = *item;
    nb::object value = frame.error.empty() ? result() : nb::none();
    return {std::move(frame), std::move(value)};
  }

  void close() const { without_gil(stream_.close); }

 private:
  AnyStream stream_;
  std::mutex reader_;
};

nb::object source_of(const PythonFrame& self) {
  PyObject* decoded = PyUnicode_DecodeFSDefault(self.frame.source.c_str());
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

PythonFrame frame_from(const nb::tuple& state) {
  PythonFrame item{.result = state[7]};
  item.frame.source = nb::cast<std::filesystem::path>(state[0]).string();
  item.frame.frame = nb::cast<std::optional<std::int64_t>>(state[1]);
  item.frame.time = nb::cast<std::optional<double>>(state[2]);
  item.frame.width = nb::cast<int>(state[3]);
  item.frame.height = nb::cast<int>(state[4]);
  item.frame.error = nb::cast<std::optional<std::string>>(state[5]).value_or("");
  if (const nb::object image = state[6]; !image.is_none()) {
    item.frame.image = Images(image, "rgb").all().front();
  }
  return item;
}

void bind_result_stream(nb::module_& module) {
  nb::class_<PythonFrame> type(module, "FrameResult",
                               "An image file or video frame, and its result.", nb::is_generic());
  bind_pickling(type, {"source", "frame", "time", "width", "height", "error", "image", "result"},
                frame_from);
  type.def_prop_ro("source", &source_of)
      .def_prop_ro("frame", [](const PythonFrame& self) { return self.frame.frame; })
      .def_prop_ro("time", [](const PythonFrame& self) { return self.frame.time; })
      .def_prop_ro("width", [](const PythonFrame& self) { return self.frame.width; })
      .def_prop_ro("height", [](const PythonFrame& self) { return self.frame.height; })
      .def_prop_ro("error",
                   [](const PythonFrame& self) -> nb::object {
                     if (self.frame.error.empty()) return nb::none();
                     return to_str(self.frame.error);
                   })
      .def_prop_ro("image",
                   [](const PythonFrame& self) -> nb::object {
                     if (self.frame.image.data == nullptr) return nb::none();
                     return to_python(self.frame.image);
                   })
      .def_ro("result", &PythonFrame::result)
      .def("__repr__", [](const PythonFrame& self) {
        const std::string& error = self.frame.error;
        return to_str(fmt::format("<foveal.FrameResult {}: {}>", self.frame.source,
                                  error.empty() ? nb::repr(self.result).c_str() : error));
      });

  nb::class_<Iterator>(module, "ResultStream", "A task that runs ahead of this iterator.",
                       nb::is_generic())
      .def("__iter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__next__", &Iterator::next)
      .def("close", &Iterator::close, "Ends the stream early. Any thread may call it.")
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [](const Iterator& self, const nb::args&) { self.close(); });
}

const Binding kResultStreamBinding(bind_result_stream);

}  // namespace

std::vector<std::string> to_sources(nb::handle inputs) {
  std::filesystem::path path;
  if (nb::try_cast(inputs, path)) return {path.string()};
  std::vector<std::string> sources;
  for (const nb::handle input : inputs) {
    if (!nb::try_cast(input, path)) {
      fail("input {} is {}; expected a path or pattern", sources.size(),
           nb::inst_name(input).c_str());
    }
    sources.push_back(path.string());
  }
  return sources;
}

StreamOptions to_stream_options(std::string_view decoder, bool keep_images) {
  StreamOptions options{.keep_images = keep_images};
  if (decoder == "nvjpeg") {
    options.decoder = Decoder::nvjpeg;
  } else if (decoder == "cpu") {
    options.decoder = Decoder::cpu;
  } else if (decoder != "auto") {
    fail("decoder is '{}'; expected one of auto, nvjpeg, cpu", decoder);
  }
  return options;
}

nb::object to_iterator(AnyStream stream) {
  return nb::cast(new Iterator(std::move(stream)), nb::rv_policy::take_ownership);
}

}  // namespace foveal::python
