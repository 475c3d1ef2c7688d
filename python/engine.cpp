#include "foveal/engine.h"

#include <mutex>

#include "arrays.h"
#include "foveal/unstable/fail.h"
#include "foveal/unstable/text.h"

namespace foveal::python {
namespace {

/// A context serves one run at a time, and without the GIL nothing else would see to that.
struct LockedContext {
  explicit LockedContext(const Engine& source) : engine(source), context(source.create_context()) {}

  TensorMap run(const TensorMap& inputs, const RunOptions& options) {
    const std::scoped_lock lock(mutex);
    return context.run(inputs, options);
  }

  void synchronize() {
    const std::scoped_lock lock(mutex);
    context.synchronize();
  }

  Engine engine;
  Context context;
  std::mutex mutex;
};

const Engine& engine_of(Engine& engine) { return engine; }
const Engine& engine_of(LockedContext& context) { return context.engine; }

template <class Self>
nb::dict run_on(Self& self, nb::handle feeds, nb::handle stream, nb::handle output_device) {
  const Engine& engine = engine_of(self);
  if (!nb::isinstance<nb::dict>(feeds) && !nb::hasattr(feeds, "keys")) {
    std::vector<std::string> names;
    for (const TensorInfo& input : engine.inputs()) names.push_back(input.name);
    fail("got {}; expected a dict from input name ({}) to array", nb::inst_name(feeds).c_str(),
         fmt::join(names, ", "));
  }
  RunOptions options;
  if (!output_device.is_none()) options.output_device = to_device(output_device);
  // The CPU has no streams, so there the call waits for its inputs.
  if (const auto given = to_stream(stream); engine.device().is_cuda()) options.stream = given;

  Inputs arrays(options.stream);
  const TensorMap inputs = arrays.tensors(feeds);

  std::optional<Event> done;
  TensorMap outputs = without_gil([&] {
    TensorMap results = self.run(inputs, options);
    if (options.stream) done.emplace(engine.device(), *options.stream);
    return results;
  });
  if (done) arrays.hold(*done);

  nb::dict results;
  for (const TensorInfo& output : engine.outputs()) {
    results[to_str(output.name)] = to_python(outputs.at(output.name), done);
  }
  return results;
}

constexpr const char* kRunDoc =
    "Runs the model on a dict of arrays, and returns a dict of arrays in the model's order.\n\n"
    "With `stream`, the work is queued there, and results on the GPU are returned without waiting.";

void bind_records(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", "An input or output as the model declares it.")
      .def_prop_ro("name", [](const TensorInfo& self) { return to_str(self.name); })
      .def_prop_ro("dtype", [](const TensorInfo& self) { return name_of(self.dtype); })
      .def_prop_ro(
          "shape", [](const TensorInfo& self) { return to_tuple(self.shape); },
          "-1 stands for a dimension that varies.")
      .def("__repr__", [](const TensorInfo& self) {
        return to_str(fmt::format("<foveal.TensorInfo {}: {}{}>", self.name, name_of(self.dtype),
                                  shape_text(self.shape)));
      });

  nb::class_<MemoryUsage>(module, "MemoryUsage", "An engine's GPU memory. All zero on the CPU.")
      .def_ro("used_bytes", &MemoryUsage::used_bytes)
      .def_ro("peak_bytes", &MemoryUsage::peak_bytes)
      .def_ro("reserved_bytes", &MemoryUsage::reserved_bytes)
      .def_ro("allocations", &MemoryUsage::allocations)
      .def("__repr__", [](const MemoryUsage& self) {
        return fmt::format(
            "<foveal.MemoryUsage used_bytes={} peak_bytes={} reserved_bytes={} allocations={}>",
            self.used_bytes, self.peak_bytes, self.reserved_bytes, self.allocations);
      });
}

/// Engine or Context, with the methods that they share.
template <class Self>
nb::class_<Self> bind_runnable(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<Self>(module, name, doc)
      .def("run", &run_on<Self>, "inputs"_a, nb::kw_only(), "stream"_a = nb::none(),
           "output_device"_a = nb::none(), kRunDoc)
      .def(
          "synchronize",
          [](Self& self) {
            without_gil([&] { self.synchronize(); });
            release_held_memory();
          },
          "Waits for the runs that run() has queued on streams, and raises what they found.");
}

void bind_engine(nb::module_& module) {
  bind_records(module);
  bind_runnable<LockedContext>(module, "Context", "The memory for one run at a time.");
  bind_runnable<Engine>(module, "Engine", "A model built for a device. Threads may share it.")
      .def(
          "__init__",
          [](Engine* self, const std::filesystem::path& model, const nb::kwargs& keywords) {
            const Options options = to_options(keywords);
            without_gil([&] { new (self) Engine(model.string(), options); });
          },
          "model"_a, "options"_a, "Loads an ONNX file, an engine file or hf:owner/repo/file.onnx.")
      .def_prop_ro("inputs", [](const Engine& self) { return self.inputs(); })
      .def_prop_ro("outputs", [](const Engine& self) { return self.outputs(); })
      .def_prop_ro("device", [](const Engine& self) { return self.device().str(); })
      .def_prop_ro("metadata",
                   [](const Engine& self) {
                     nb::dict result;
                     for (const auto& [key, value] : self.metadata()) {
                       result[to_str(key)] = to_str(value);
                     }
                     return result;
                   })
      .def("create_context",
           [](const Engine& self) { return without_gil([&] { return new LockedContext(self); }); })
      .def(
          "warm_up", [](const Engine& self) { without_gil([&] { self.warm_up(); }); },
          "Builds and runs every shape that the profile tunes for.")
      .def(
          "save",
          [](const Engine& self, const std::filesystem::path& path) {
            without_gil([&] { self.save(path); });
          },
          "path"_a, "Writes an engine file with everything tuned so far.")
      .def("memory_usage",
           [](const Engine& self) {
             release_held_memory();
             return without_gil([&] { return self.memory_usage(); });
           })
      .def(
          "trim_memory",
          [](const Engine& self) {
            release_held_memory();
            without_gil([&] { self.trim_memory(); });
          },
          "Returns idle GPU memory to the driver.");
}

const Binding kEngineBinding(bind_engine);

}  // namespace
}  // namespace foveal::python
