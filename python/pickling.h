#pragma once

#include <new>
#include <vector>

#include "arrays.h"
#include "core/convert.h"

/// A result's state is the tuple of its Python attributes, from which `make` builds it again.
namespace foveal::python {

/// A copy of an array's elements. None has none.
template <class T>
std::vector<T> values_in(nb::handle array) {
  return array.is_none() ? std::vector<T>() : to_vector<T>(Inputs().tensor(array));
}

/// Gives a class pickle and copy.
template <class T>
void bind_pickling(nb::class_<T>& type, const std::vector<const char*>& attributes,
                   T (*make)(const nb::tuple& state)) {
  // __getstate__ alone would leave out pickle's protocols 0 and 1.
  type.def("__reduce__", [attributes](nb::handle self) {
    nb::list state;
    for (const char* name : attributes) state.append(self.attr(name));
    return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"),
                          nb::make_tuple(self.type()), nb::tuple(state));
  });
  type.def("__setstate__", [make, count = attributes.size()](T& self, const nb::tuple& state) {
    if (state.size() != count) throw nb::value_error("the pickle is of another kind of result");
    new (&self) T(make(state));
  });
}

/// For a result whose attributes are arrays with a row for each item: also NumPy's indexing along
/// the rows, and iteration. Both give results of the same class.
template <class T>
void bind_rows(nb::class_<T>& type, const std::vector<const char*>& attributes,
               T (*make)(const nb::tuple& state)) {
  bind_pickling(type, attributes, make);
  type.def(
      "__getitem__",
      [attributes, make](nb::handle self, nb::handle key) {
        const nb::module_ numpy = nb::module_::import_("numpy");
        const nb::object all = numpy.attr("arange")(nb::len(self));
        const nb::object rows = numpy.attr("atleast_1d")(all[key]);
        if (nb::cast<int>(rows.attr("ndim")) != 1) {
          throw nb::index_error("expected an integer, a slice, a mask or a list of integers");
        }
        nb::list state;
        for (const char* name : attributes) state.append(self.attr(name).attr("take")(rows, 0));
        return make(nb::tuple(state));
      },
      "rows"_a,
      "A copy of some rows, by an integer, a slice, a boolean mask or a list of integers.");
  type.def("__iter__", [](nb::handle self) { return nb::steal(PySeqIter_New(self.ptr())); });
}

}  // namespace foveal::python
