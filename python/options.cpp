#include <nanobind/stl/function.h>

#include <array>
#include <string>
#include <vector>

#include "binding.h"
#include "core/error.h"

namespace foveal::python {
namespace {

template <class T>
T value_of(std::string_view keyword, nb::handle value, std::string_view expected) {
  T result{};
  if (!nb::try_cast(value, result)) {
    fail("{} is {}; expected {}", keyword, nb::repr(value).c_str(), expected);
  }
  return result;
}

/// `names` are in the enum's order.
template <class Enum>
Enum choice_of(std::string_view keyword, nb::handle value,
               const std::array<std::string_view, 3>& names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (value.equal(to_str(names[i]))) return static_cast<Enum>(i);
  }
  fail("{} is {}; expected one of {}", keyword, nb::repr(value).c_str(), fmt::join(names, ", "));
}

std::vector<std::string> names_of(std::string_view keyword, nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return {nb::cast<std::string>(value)};
  return value_of<std::vector<std::string>>(keyword, value, "a name or a list of names");
}

std::map<std::string, ShapeRange> shapes_of(nb::handle value) {
  if (!nb::hasattr(value, "keys")) {
    fail("shapes is {}; expected a dict by input name", nb::repr(value).c_str());
  }
  std::map<std::string, ShapeRange> ranges;
  for (const nb::handle key : value) {
    const auto name = value_of<std::string>("a key of shapes", key, "an input's name");
    const nb::object entry = value[key];
    Shape only;
    std::vector<Shape> range;
    if (nb::try_cast(entry, only)) {
      ranges[name] = {only, only, only};
    } else if (nb::try_cast(entry, range) && range.size() == 3) {
      ranges[name] = {range[0], range[1], range[2]};
    } else {
      fail("shapes['{}'] is {}; expected one shape, or three as (min, opt, max)", name,
           nb::repr(entry).c_str());
    }
  }
  return ranges;
}

void set(Options& options, std::string_view key, nb::handle value) {
  // None leaves the default, but its keyword must still be a known one.
  const auto assign = [&](auto& field, auto read) {
    if (!value.is_none()) field = read();
  };
  const auto flag = [&] { return value_of<bool>(key, value, "True or False"); };
  const auto bytes = [&] { return value_of<std::size_t>(key, value, "a number of bytes"); };
  const auto names = [&] { return names_of(key, value); };

  if (key == "device") {
    assign(options.device, [&] { return to_device(value); });
  } else if (key == "precision") {
    assign(options.precision,
           [&] { return choice_of<Precision>(key, value, {"fp16", "tf32", "fp32"}); });
  } else if (key == "effort") {
    assign(options.effort,
           [&] { return choice_of<Effort>(key, value, {"quick", "normal", "thorough"}); });
  } else if (key == "max_batch") {
    assign(options.max_batch, [&] { return value_of<std::int64_t>(key, value, "an integer"); });
  } else if (key == "shapes") {
    assign(options.shapes, [&] { return shapes_of(value); });
  } else if (key == "strict") {
    assign(options.strict, flag);
  } else if (key == "keep_fp32") {
    assign(options.keep_fp32, names);
  } else if (key == "disable") {
    assign(options.disable, names);
  } else if (key == "workspace_limit") {
    assign(options.workspace_limit, bytes);
  } else if (key == "memory_limit") {
    assign(options.memory_limit, bytes);
  } else if (key == "memory_pool") {
    assign(options.memory_pool, flag);
  } else if (key == "cache_dir") {
    assign(options.cache_dir,
           [&] { return value_of<std::filesystem::path>(key, value, "a path"); });
  } else if (key == "frozen") {
    assign(options.frozen, flag);
  } else if (key == "progress") {
    assign(options.progress, [&] {
      return value_of<decltype(options.progress)>(key, value, "a function of (stage, done, total)");
    });
  } else {
    throw nb::type_error(fmt::format("unexpected keyword argument '{}'", key).c_str());
  }
}

}  // namespace

Device to_device(nb::handle device) { return Device::parse(nb::str(device).c_str()); }

Options to_options(const nb::kwargs& keywords) {
  Options options;
  for (const auto [key, value] : keywords) set(options, nb::cast<std::string_view>(key), value);
  return options;
}

}  // namespace foveal::python
