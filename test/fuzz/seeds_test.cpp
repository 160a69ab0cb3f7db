// Runs the fuzz targets over their seeds, among which are the inputs that once broke them.
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "test/fuzz/targets.hpp"
#include "test/support/catch.hpp"

namespace fairgate::fuzz {
namespace {

TEST_CASE("every seed has the properties that its target checks") {
  const std::map<std::string, void (*)(std::string_view)> targets{
      {"configuration", configuration},   {"http1", http1},
      {"inference_body", inference_body}, {"log", log},
      {"reply_stream", reply_stream},     {"request", request}};
  const std::filesystem::path seeds = FAIRGATE_SOURCE_DIR "/test/fuzz/seeds";
  for (const auto& [name, target] : targets) {
    for (const auto& seed : std::filesystem::directory_iterator{seeds / name}) {
      INFO(seed.path().string());
      std::ifstream file{seed.path(), std::ios::binary};
      const std::string input{std::istreambuf_iterator{file}, {}};
      REQUIRE(!input.empty());
      CHECK_NOTHROW(target(input));
    }
  }
}

}  // namespace
}  // namespace fairgate::fuzz
