#include "cmd/demo_files.hpp"
#include "cmd/serve.hpp"
#include "gateway/demo/flood.hpp"
#include "gateway/demo/stand_ins.hpp"
#include "gateway/process.hpp"

namespace fairgate::cmd {
namespace {

constexpr std::string_view tour = R"(
fairgate is running in front of two stand-ins: an apiserver whose lists take half a second, and a
model. The keys are alice-key and bob-key (tenants) and bot-key (a bot).

Open {1}/ to watch it live and start a flood. Or, in another terminal:

1. Every reply says how its request was classified, and how long it was queued.

  curl -si -H 'Authorization: Bearer alice-key' {0}/api/v1/namespaces/default/pods/web

2. Bots have two seats and no queue, so one of three lists gets a 429 that says why.

  curl --no-progress-meter --parallel --parallel-immediate -H 'Authorization: Bearer bot-key' '{0}/api/v1/pods?n=[1-3]'

3. bob sends fifty lists for ten seats. alice asks a moment later, and does not wait behind them.

  curl --no-progress-meter --parallel --parallel-immediate -H 'Authorization: Bearer bob-key' -o /dev/null -w 'bob, last of 50: %{{time_total}} s\n' '{0}/api/v1/pods?n=[1-50]' | tail -n 1 & sleep 0.3; curl -s -H 'Authorization: Bearer alice-key' -o /dev/null -w 'alice:           %{{time_total}} s\n' {0}/api/v1/pods; wait $!

4. A streamed chat holds its seat until the last token.

  curl -sN -H 'Authorization: Bearer alice-key' --json '{{"model": "demo", "stream": true, "messages": [{{"role": "user", "content": "Who goes next?"}}]}}' {0}/v1/chat/completions

5. The bot has 40 tokens a minute. A chat uses 30, so the next is told when to come back.

  curl -s -H 'Authorization: Bearer bot-key' --json '{{"model": "demo", "max_tokens": 10, "messages": [{{"role": "user", "content": "Who goes next?"}}]}}' '{0}/v1/chat/completions?n=[1-2]'

6. What each priority level has done so far.

  curl -s {1}/debug/api_priority_and_fairness/dump_priority_levels

Ctrl-C stops the demo.

)";

constexpr std::string_view own_files_tour = R"(
fairgate is running your configuration in front of stand-ins: an apiserver whose lists take half a
second, and a model. If it has a tokenFile, add -H 'Authorization: Bearer KEY'.

Open {1}/ to watch it live. In another terminal:

  curl -si {0}/api/v1/namespaces/default/pods

  curl -si --json '{{"model": "demo", "messages": [{{"role": "user", "content": "Hello"}}]}}' {0}/v1/chat/completions

  curl -s {1}/debug/api_priority_and_fairness/dump_priority_levels

Ctrl-C stops the demo.

)";

}  // namespace

int demo(config::Options options, ServeOptions serving) {
  gateway::Signals::block();
  const demo::StandIns stand_ins;
  options.kubernetes_stand_ins = {stand_ins.apiserver_url()};
  options.inference_stand_ins = {stand_ins.model_url()};
  const bool example = options.paths.empty();
  if (example) options.texts = {{"demo.yaml", demo_yaml}, {"demo-keys.csv", demo_keys_csv}};
  serving.debug_headers = true;

  demo::Flood flood;
  std::function<void()> start_flood;
  if (example) start_flood = [&flood] { flood.start(); };  // It knows only the example's keys.
  const auto ready = [&flood, example](const std::string& url, const std::string& admin) {
    flood.aim_at(url);
    fmt::print(fmt::runtime(example ? tour : own_files_tour), url, admin);
    std::fflush(stdout);
  };
  return run_gateway(options, serving, ready, start_flood);
}

}  // namespace fairgate::cmd
