#include <fmt/format.h>

#include <string>

#include "backends/cuda/lowering.h"
#include "command.h"

namespace foveal::cli {
namespace {

class Operators : public Command {
 public:
  void declare(Flags& /*flags*/) override {}

  int run() override {
    std::string table = "| operator | left to the CPU |\n|---|---|\n";
    for (const cuda::Operator* entry : cuda::all_operators()) {
      const bool is_native = entry->name.starts_with(fmt::format("{}.", kNativeDomain));
      if (!is_native) table += fmt::format("| {} | {} |\n", entry->name, entry->limits);
    }
    print(table);
    return kAllDone;
  }
};

const RegisterCommand<Operators> kOperators("operators", "List the operators that run on the GPU");

}  // namespace
}  // namespace foveal::cli
