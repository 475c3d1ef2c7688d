#include <fmt/format.h>

#include <string>

#include "command.h"
#include "foveal/unstable/doctor.h"

namespace foveal::cli {
namespace {

class Operators : public Command {
 public:
  void declare(Flags& /*flags*/) override {}

  int run() override {
    std::string table = "| operator | left to the CPU |\n|---|---|\n";
    for (const auto& [name, limits] : gpu_operators()) {
      table += fmt::format("| {} | {} |\n", name, limits);
    }
    print(table);
    return kAllDone;
  }
};

const RegisterCommand<Operators> kOperators("operators", "List the operators that run on the GPU");

}  // namespace
}  // namespace foveal::cli
