// The loader. The input is a configuration and, after a form feed each, the files keys.csv and
// kubeconfig that it may name.
#include <nlohmann/json.hpp>

#include "apf/seats.hpp"
#include "config/document.hpp"
#include "config/files.hpp"
#include "config/limits_in_words.hpp"
#include "gateway/policy/limits/limits.hpp"
#include "gateway/policy/seating.hpp"
#include "test/fuzz/support.hpp"
#include "test/fuzz/targets.hpp"

namespace fairgate::fuzz {
namespace {

using config::Config;
using config::Loaded;

// yaml-cpp writes U+FFFD for a noncharacter such as U+FDD0, so that text cannot read back the same.
std::vector<std::string> printings_of(const std::string& json_text) {
  const std::string yaml = config::json_to_yaml(json_text);
  if (yaml.find("\uFFFD") != std::string::npos) return {json_text};
  return {json_text, yaml};
}

std::vector<config::Document> documents_of(std::string content) {
  const std::vector<config::Text> texts{{"a", std::move(content)}};
  config::Diagnostics ignored;
  const auto text = config::Files{texts}.read(config::Field::flag("a", "", ignored), "a");
  return config::parse_documents("a", text.value_or(""), ignored);
}

// Few inputs are a configuration, but many are YAML.
void check_documents(std::string text) {
  for (const config::Document& document : documents_of(std::move(text))) {
    const nlohmann::json wrapped{{"value", *document.value}};
    const std::string as_json = wrapped.dump();  // Throws unless all its text is UTF-8.
    // It may now be nested one too deep.
    if (std::ranges::count(as_json, '{') + std::ranges::count(as_json, '[') > 100) continue;
    for (const std::string& printed : printings_of(as_json)) {
      const auto again = documents_of(printed);
      require(again.size() == 1 && *again[0].value == wrapped, "a document reads back the same");
    }
  }
}

// `check -o json` and `check -o yaml` print what loads to the same again.
void check_printed(config::Options options, std::string printed, const Loaded& first) {
  options.texts.front().content = std::move(printed);
  const Loaded again = config::load(options);
  require(again.config.has_value(), "a printed configuration loads");
  require(again.config == first.config, "a printed configuration means the same");
}

// What `serve` builds of it.
void check_usable(const Config& config) {
  const policy::Policy policy{config};
  const policy::Limits limits{policy.config(), nullptr, {.seed = 1}};
  for (const config::RateLimit& limit : config.rate_limits) {
    require(!in_words(limit).empty(), "a limit does something");
  }
  for (const config::Backend& backend : config.backends) {
    const std::int32_t seats = policy::seats_of(backend, config.gateway.replicas);
    for (const apf::SeatLimits& level :
         apf::seat_limits(backend.levels, seats, policy::mode_of(backend.protocol))) {
      require(0 <= level.lower && level.lower <= level.nominal && level.nominal <= level.upper,
              "a level's seats lie between its bounds");
    }
  }
}

}  // namespace

void configuration(std::string_view input) {
  config::Options options{.texts_only = true, .offline = true, .keep_objects = true};
  for (const char* name : {"fuzzed.yaml", "keys.csv", "kubeconfig"}) {
    options.texts.push_back({name, std::string{take_until(input, '\f')}});
  }
  check_documents(options.texts.front().content);
  const Loaded loaded = config::load(options);
  require(loaded.files.empty(), "no file is read from the disk");
  require(loaded.config.has_value() != has_errors(loaded.diagnostics),
          "there is either a configuration or an error");
  for (const config::Diagnostic& diagnostic : loaded.diagnostics) {
    require(std::ranges::none_of(render(diagnostic),
                                 [](unsigned char c) { return c < ' ' && c != '\n'; }),
            "no message can steer a terminal");
  }
  if (!loaded.config) return;
  check_usable(*loaded.config);
  // If every admission plugin was skipped, the List is empty, and that is no configuration.
  if (std::ranges::count(loaded.objects, '{') == 1) return;
  for (const std::string& printed : printings_of(loaded.objects)) {
    check_printed(options, printed, loaded);
  }
}

}  // namespace fairgate::fuzz
