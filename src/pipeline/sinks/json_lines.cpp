#include "pipeline/sinks/json_lines.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <iterator>
#include <span>
#include <vector>

#include "core/text.h"
#include "foveal/output.h"
#include "pipeline/results/json_line.h"
#include "pipeline/sink.h"
#include "pipeline/sinks/rows.h"

namespace foveal::pipeline {
namespace {

/// Every run has its lines, so this format adds nothing to them.
const RegisterFormat kJsonLines({.name = "jsonl", .rank = 0, .create = make_sink<Sink>});

/// Ends a list or an object, each of whose entries has a comma after it.
void close_with(std::string& json, char bracket) {
  if (json.back() == ',') json.pop_back();
  json += bracket;
}

/// JSON has no NaN or infinity.
template <class CompiledFormat>
void append_number(std::string& json, const CompiledFormat& format, float value) {
  if (std::isfinite(value)) {
    fmt::format_to(std::back_inserter(json), format, value);
  } else {
    json += "null";
  }
}

template <class CompiledFormat>
void append_list(std::string& json, const CompiledFormat& format, std::span<const float> values) {
  json += '[';
  for (const float value : values) {
    append_number(json, format, value);
    json += ',';
  }
  close_with(json, ']');
}

void append_value(std::string& json, const Result& result, std::size_t index, std::size_t row) {
  const Column& column = result.schema().columns[index];
  const Tensor& values = result.columns()[index];
  switch (column.kind) {
    case Column::Kind::box:
      return append_list(json, FMT_COMPILE("{:.2f}"), row_of(values, row));
    case Column::Kind::vector:
      return append_list(json, FMT_COMPILE("{:.6f}"), row_of(values, row));
    case Column::Kind::probability:
      return append_number(json, FMT_COMPILE("{:.5f}"), row_of(values, row)[0]);
    case Column::Kind::number:
      return append_number(json, FMT_COMPILE("{:.5g}"), row_of(values, row)[0]);
    case Column::Kind::flag:
      json += values.values<const bool>()[row] ? "true" : "false";
      return;
    case Column::Kind::class_id: {
      const int id = values.values<const std::int32_t>()[row];
      fmt::format_to(std::back_inserter(json), FMT_COMPILE(R"({},"label":)"), id);
      return append_json_string(json, label_of(id, result.schema()));
    }
    case Column::Kind::points:
      json += '[';
      for (auto points = row_of(values, row); !points.empty(); points = points.subspan(2)) {
        append_list(json, FMT_COMPILE("{:.2f}"), points.first(2));
        json += ',';
      }
      return close_with(json, ']');
    case Column::Kind::named_numbers:
      json += '{';
      for (std::size_t i = 0; i < column.names.size(); ++i) {
        append_json_string(json, column.names[i]);
        json += ':';
        append_number(json, FMT_COMPILE("{:.6g}"), row_of(values, row)[i]);
        json += ',';
      }
      return close_with(json, '}');
    case Column::Kind::match: {
      const Match match = match_at(column, values, row);
      json += R"({"source":)";
      append_json_string(json, escape_file_name(match.source));
      json += R"(,"cosine":)";
      append_number(json, FMT_COMPILE("{:.5f}"), match.cosine);
      json += '}';
    }
  }
}

}  // namespace

void append_rows(std::string& json, const Result& result) {
  const Schema& schema = result.schema();
  json += ',';
  append_json_string(json, schema.key);
  json += ":[";
  std::vector<std::string> keys(schema.columns.size());
  for (std::size_t index = 0; index < keys.size(); ++index) {
    append_json_string(keys[index], schema.columns[index].key);
  }
  for (std::size_t row = 0; row < result.size(); ++row) {
    json += '{';
    for (std::size_t index = 0; index < keys.size(); ++index) {
      json.append(keys[index]) += ':';
      append_value(json, result, index, row);
      json += ',';
    }
    close_with(json, '}');
    json += ',';
  }
  close_with(json, ']');
}

}  // namespace foveal::pipeline

std::string foveal::to_json(const Frame& frame, const Result& result) {
  std::string json;
  results::open_json_line(json, frame);
  if (frame.error.empty()) pipeline::append_rows(json, result);
  return json + '}';
}

std::string foveal::to_json(const Result& result) {
  std::string members;
  pipeline::append_rows(members, result);
  return '{' + members.substr(1) + '}';
}
