#include "core/error.h"

namespace foveal {

void rethrow_with_context(std::string_view context) {
  try {
    throw;
  } catch (const InvalidInput& error) {
    fail<InvalidInput>("{}: {}", context, error.what());
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}: {}", context, error.what());
  } catch (const IoError& error) {
    fail<IoError>("{}: {}", context, error.what());
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}: {}", context, error.what());
  } catch (const NumericError& error) {
    fail<NumericError>("{}: {}", context, error.what());
  } catch (const Error& error) {
    fail<Error>("{}: {}", context, error.what());
  }
}

}  // namespace foveal
