// libFuzzer's way in to one target.
#include <cstddef>
#include <cstdint>

#include "test/fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fairgate::fuzz::FAIRGATE_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}
