#include <nlohmann/json.hpp>

#include <map>
#include <random>

#include "gateway/policy/inference/models.hpp"
#include "gateway/policy/inference/reply.hpp"
#include "test/support/catch.hpp"

namespace fairgate::policy {
namespace {

using Json = nlohmann::json;
using Cap = std::optional<std::int64_t>;

constexpr const char* chat = "/v1/chat/completions";
constexpr const char* events = "text/event-stream";

struct Fields final : apf::Headers {
  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const override {
    const auto found = values.find(name);
    return found != values.end() ? std::optional{found->second} : std::nullopt;
  }
  std::map<std::string_view, std::string_view> values;
};

struct Read {
  Read(std::string_view path, std::string text, Cap cap = {}, std::string_view type = "")
      : body{std::move(text)} {
    Fields fields;
    fields.values["content-type"] = type;
    Call call;
    call.request.headers = &fields;
    call.route = find_route(path);
    refusal = read_request(call, body, outline);
    if (!refusal) prepared = prepare_request(*call.route, outline, cap, body);
  }

  std::string body;
  Outline outline;
  Verdict refusal;
  Prepared prepared;
};

struct Passed {
  std::string bytes;
  Tokens tokens;
};

// The input is estimated at 7 tokens.
Passed pass(std::string_view type, const std::vector<std::string_view>& pieces,
            const Prepared& request = {}) {
  Fields fields;
  fields.values["content-type"] = type;
  ReplyMeter meter{fields, {.input = 7}, request};
  std::string bytes;
  std::string spare;
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) bytes += meter.pass(piece, spare);
  }
  return {bytes.append(meter.held()), meter.tally().tokens()};
}

void check_every_cut(std::string_view type, std::string_view reply, const Prepared& request,
                     const Tokens& tokens, std::string_view passed) {
  std::vector<std::vector<std::string_view>> cuts(1);
  for (std::size_t at = 0; at < reply.size(); ++at) {
    cuts.front().push_back(reply.substr(at, 1));
    cuts.push_back({reply.substr(0, at), reply.substr(at)});
  }
  for (const auto& pieces : cuts) {
    const Passed got = pass(type, pieces, request);
    CAPTURE(reply, pieces.front().size(), got.tokens.input, got.tokens.cached_input,
            got.tokens.output);
    REQUIRE(got.tokens == tokens);
    REQUIRE(got.bytes == passed);
  }
}

std::string stream_of(const std::vector<std::string>& data, std::string_view line_end = "\n") {
  std::string stream;
  for (const std::string& each : data) {
    stream.append("data: ").append(each).append(line_end).append(line_end);
  }
  return stream;
}

TEST_CASE("a cap is written into every spelling that an engine reads") {
  struct Row {
    const char* path;
    const char* sent;
    const char* forwarded;
    std::int64_t bound;
  };
  for (
      const Row& row : std::vector<Row>{
          {chat, R"({})", R"({"max_tokens":100})", 100},
          {chat, R"({"max_tokens":5})", R"({"max_tokens":5})", 5},
          {chat, R"({"max_tokens" : 1e3 })", R"({"max_tokens":100})", 100},
          {chat, R"({"max\u005ftokens":500})", R"({"max_tokens":100})", 100},
          {chat, R"({"max_tokens":null})", R"({"max_tokens":100})", 100},
          {chat, R"({"max_tokens":0})", R"({"max_tokens":1})", 1},
          {chat, R"({"max_tokens":4294967295})", R"({"max_tokens":100})", 100},
          {chat, R"({"max_tokens":10,"n_predict":-1})", R"({"max_tokens":10,"n_predict":100})",
           100},
          {chat, R"({"max_completion_tokens":500})", R"({"max_tokens":100})", 100},
          {chat, R"({"n_predict":5})", R"({"max_tokens":5})", 5},
          {chat, R"({"max_tokens":null,"n_predict":5})", R"({"max_tokens":5,"n_predict":5})", 5},
          {chat, "\xEF\xBB\xBF{\"a\":{}}\r\n", R"({"a":{},"max_tokens":100})", 100},
          {"/v1/completions/", R"({})", R"({"max_tokens":16})", 16},
          {"/v1/responses", R"({"n_predict":-1,"max_output_tokens":7})",
           R"({"n_predict":100,"max_output_tokens":7})", 100},
          {"/completion", R"({})", R"({"n_predict":100})", 100},
          {"/generate", R"({"inputs":"a"})",
           R"({"inputs":"a","parameters":{"max_new_tokens":100}})", 100},
          {"/generate", R"({"sampling_params":[{},{"max_new_tokens":null},{"max_new_tokens":3}]})",
           R"({"sampling_params":[{"max_new_tokens":100},{"max_new_tokens":100},{"max_new_tokens":3}]})",
           100},
          {"/api/chat", R"({"options":null})", R"({"options":{"num_predict":100}})", 100},
          {"/api/chat", R"({"options":{"seed":1}})", R"({"options":{"seed":1,"num_predict":100}})",
           100},
          {"/api/generate", R"({"options":{"num_predict":-2}})",
           R"({"options":{"num_predict":100}})", 100},
          {"/v1/embeddings", R"({"input":"a"})", R"({"input":"a"})", 0},
      }) {
    const Read read{row.path, row.sent, 100};
    CAPTURE(row.sent, read.body);
    REQUIRE_FALSE(read.refusal);
    CHECK(Json::parse(read.body) == Json::parse(row.forwarded));
    CHECK(read.prepared.output == row.bound);
  }
  CHECK(Read("/generate", R"({"text":"a"})", 500).prepared.output == 128);
}

TEST_CASE("without a cap the body is unchanged, and the largest spelling is the bound") {
  const std::string body =
      R"({ "seed":18446744073709551616, "x":"\ud83d", "max_tokens":5,"n_predict":9 })";
  const Read read{chat, body};
  CHECK(read.body == body);
  CHECK(read.prepared.output == 9);
  CHECK_FALSE(Read(chat, R"({"max_tokens":5,"n_predict":-1})").prepared.output);
  CHECK_FALSE(Read("/v1/completions", "{}").prepared.output);
}

TEST_CASE("edits leave valid JSON, in any order and spacing of the members") {
  std::mt19937 random{1};
  std::vector<std::string> members{R"("priority":-5)", R"("stream":true)", R"("max_tokens":900)",
                                   R"("messages":[{"priority":1,"content":"},"}])", ""};
  for (int round = 0; round < 500; ++round) {
    const std::array options{"null", "{}", R"({"include_usage":false})", R"({"x":{} })"};
    auto chosen = members;
    chosen.back() = std::string{R"("stream_options" : )"} + options.at(random() % options.size());
    std::ranges::shuffle(chosen, random);
    chosen.resize(random() % (chosen.size() + 1));
    std::string body = "{";
    for (const std::string& member : chosen) {
      body.append(body.size() > 1 ? "," : "")
          .append(random() % 2, ' ')
          .append(member)
          .append(random() % 2, '\n');
    }
    Json wanted = Json::parse(body += "}");
    wanted.erase("priority");
    wanted["max_tokens"] = 100;
    if (wanted.contains("stream")) wanted["stream_options"]["include_usage"] = true;

    const Read read{chat, body, 100};
    CAPTURE(body, read.body);
    REQUIRE(Json::parse(read.body) == wanted);
    REQUIRE(read.prepared.hides_usage == wanted.contains("stream"));
  }
}

TEST_CASE("a body that engines would read in different ways is refused") {
  const std::string deep = R"({"a":)" + std::string(5000, '[') + std::string(5000, ']') + "}";
  for (const std::string& body :
       std::vector<std::string>{"",
                                "[]",
                                "7",
                                "{",
                                "{}{}",
                                "{} x",
                                R"({"a":1,})",
                                R"({"a" 1})",
                                R"({"a":[1 2]})",
                                R"({"a":NaN})",
                                R"({"a":nul})",
                                R"({"a":tru})",
                                "{\"a\":\"\xFF\"}",
                                deep,
                                R"({"max_tokens":"100"})",
                                R"({"max_tokens":true})",
                                R"({"max_tokens":1.5})",
                                R"({"max_tokens":1,"max_tokens":900})",
                                R"({"model":"a","mod\u0065l":"b"})",
                                R"({"Model":"a"})",
                                R"({"option\u017f":{}})",
                                R"({"options":{"NUM_PREDICT":1}})",
                                R"({"stream":"yes"})",
                                R"({"stream":1})",
                                R"({"stream_options":{"include_usage":"no"}})",
                                R"({"n":"8"})",
                                R"({"n":1e9})",
                                R"({"model":7})",
                                R"({"model":"a\nb"})",
                                R"({"model":")" + std::string(300, 'm') + R"("})",
                                R"({"priority":"1"})",
                                R"({"sampling_params":[]})",
                                R"({"sampling_params":[{},null]})",
                                R"({"inputs":"a","text":"b"})"}) {
    CAPTURE(body.substr(0, 60));
    const Read read{"/generate", body};
    REQUIRE(read.refusal);
    CHECK(read.refusal->status() == 400);
  }
}

TEST_CASE("a body that is cut or damaged anywhere is refused or stays valid") {
  const std::string body =
      R"({"model":"m","priority":1,"messages":[{"role":"user","content":[{"text":"a"},1,null]}],)"
      R"("stream":true,"options":{"n":2},"sampling_params":[{"n":1}],"prompt":[[1],"b"]})";
  for (std::size_t at = 0; at < body.size(); ++at) {
    REQUIRE(Read(chat, body.substr(0, at)).refusal);
    for (const char c : std::string_view{"\"{}[],:1 "}) {
      std::string damaged = body;
      damaged[at] = c;
      const Read read{chat, damaged, 9};
      CAPTURE(damaged, read.body);
      REQUIRE((read.refusal || Json::accept(read.body)));
    }
  }
}

TEST_CASE("input is counted as text, token ids or media") {
  const auto estimate = [](const std::string& body) {
    return Estimator{}.estimate(Read(chat, body).outline.input);
  };
  const std::string blob(400'000, 'A');
  CHECK(estimate(R"({"model":"m","prompt":[1,2,3],"max_tokens":5})") == 3);
  CHECK(estimate(R"({"Unheard_Of":")" + blob + R"("})") == 100'000);
  CHECK(estimate(R"({"prompt":"\u4e16\u754c\u4e16\u754c"})") == 3);
  CHECK(estimate(R"({"images":[")" + blob + R"(","https://a.test/b.png"]})") ==
        2 * tokens_per_medium);
  CHECK(estimate(R"({"messages":[{"content":[{"source":{"data":")" + blob + R"("}}]}]})") < 1100);
  CHECK(estimate(R"({"messages":[{"content":[{"source":{"data":"a )" + blob + R"("}}]}]})") >
        100'000);

  CHECK(Read(chat, R"({"prompt":[1,2,3],"n":2})").prepared.sequences == 2);
  CHECK(Read(chat, R"({"prompt":[[1],[2],"c"],"n":2,"best_of":4})").prepared.sequences == 12);
}

TEST_CASE("the turns of a conversation share an opening") {
  const auto opening = [](const std::string& first, const std::string& later = "") {
    return Read(chat,
                R"({"messages":[{"role":"system","content":"Be brief."},)" + first + later + "]}")
        .outline.opening;
  };
  const std::string first = R"({"role":"user","content":"Why?"})";
  CHECK(opening(first) != 0);
  CHECK(opening(first) == opening(first, R"(,{"role":"assistant","content":"So."},)" + first));
  CHECK(
      opening(first) ==
      opening(
          R"({"content":[{"type":"text","text":"Why?","cache_control":{"type":"a"}}],"role":"user"})"));
  CHECK(opening(first) != opening(R"({"role":"user","content":"How?"})"));
}

TEST_CASE("a form names its model once, before or after the file") {
  const auto read = [](const std::vector<std::string>& parts, const char* end = "--b--\r\n") {
    std::string body;
    for (const std::string& part : parts)
      body += "--b\r\nContent-Disposition: form-data; " + part + "\r\n";
    return Read{"/v1/audio/transcriptions", body + end, 5, R"(multipart/form-data; boundary="b")"};
  };
  const std::string file = "name=\"file\"; filename=\"a.wav\"\r\n\r\nname=\"model\"\r\n\r\nno";
  const std::string model = "name=model\r\n\r\nwhisper";
  CHECK(read({file, model}).outline.model == "whisper");
  CHECK(read({model, file}).outline.input.media == 1);
  CHECK(read({model, model}).refusal);
  CHECK(read({model, "name*=UTF-8''model\r\n\r\nother"}).refusal);
  CHECK(read({file, model}, "").refusal);
}

TEST_CASE("usage is found in every API's stream, cut at every byte") {
  const std::string decoy = R"(\\\"usage\":{\"output_tokens\":1,\"completion_tokens\":1}\\)";
  const std::vector<std::vector<std::string>> streams{
      {R"({"choices":[{"index":0,"delta":{"content":")" + decoy + R"("}}],"usage":null})",
       R"({"choices":[],"usage":{"prompt_tokens":70,"completion_tokens":30,"total_tokens":100,)"
       R"("prompt_tokens_details":{"cached_tokens":20}}})",
       "[DONE]"},
      {R"({"type":"response.output_text.delta","delta":"世界"})",
       R"({"response":{"usage":{"input_tokens":70,"input_tokens_details":{"cached_tokens":20},)"
       R"("output_tokens":30},"tools":[{"usage":{"input_tokens":0}}],"metadata":{"usage":{"output_tokens":0}}}})"},
      {R"({"message":{"usage":{"input_tokens":99,"cache_read_input_tokens":20,)"
       R"("cache_creation_input_tokens":10,"output_tokens":1}}})",
       R"({"index":0,"delta":{"text":"a"}})",
       R"({"usage":{"input_tokens":40,"cache_read_input_tokens":null,"output_tokens":30}})", "{}"},
      {R"({"content":"a"})",
       R"({"tokens_predicted":30,"tokens_evaluated":70,"timings":{"cache_n":20}})"},
      {R"({"text":"a","meta_info":{"prompt_tokens":70,"completion_tokens":1}})",
       R"({"text":"ab","meta_info":{"prompt_tokens":70,"completion_tokens":30,"cached_tokens":20}})"},
  };
  for (const auto& data : streams) {
    for (const char* line_end : {"\n", "\r\n", "\r"}) {
      const std::string stream = std::string{": {\""} + line_end + stream_of(data, line_end);
      check_every_cut(events, stream, {}, {70, 20, 30}, stream);
    }
  }
  const std::string tgi = stream_of(
      {R"({"index":1,"token":{"text":"a"},"details":null})",
       R"({"token":{"text":"b"},"generated_text":"ab","details":{"input_length":70,"generated_tokens":30}})"});
  check_every_cut(events, tgi, {}, {70, 0, 30}, tgi);
  const std::string ollama =
      "{\"message\":{\"content\":\"a\"}}\n{\"prompt_eval_count\":70,\"eval_count\":30}\n";
  check_every_cut("application/x-ndjson", ollama, {}, {70, 0, 30}, ollama);
  const std::string lines = "data: {\"usage\":\ndata: {\"input_tokens\":70,\"output_tokens\":30}}";
  check_every_cut(events, lines, {}, {70, 0, 30}, lines);
}

TEST_CASE("usage is found in a whole reply, cut at every byte") {
  struct Row {
    const char* reply;
    Tokens tokens;
    Prepared request;
  };
  for (
      const Row& row : std::vector<Row>{
          {R"({ "usage" : { "input_tokens" : 70 , "output_tokens" : 30 } , "content":)"
           R"([{"type":"tool_use","input":{"usage":{"output_tokens":0}}}]})",
           {70, 0, 30}},
          {R"({"data":[{"index":0,"embedding":[-0.1,2e-3]}],"usage":{"total_tokens":70}})",
           {70, 0, 0}},
          {R"([{"meta_info":{"prompt_tokens":30,"completion_tokens":10}},)"
           R"({"meta_info":{"prompt_tokens":40,"completion_tokens":20}}])",
           {70, 0, 30},
           {.sequences = 2}},
          {R"({"choices":[{"index":0},{"index":1}],"usage":{"prompt_tokens":70,"completion_tokens":30}})",
           {70, 0, 30},
           {.samples = 2, .sequences = 2}},
          {R"({"choices":[{"text":"abcd","index":0},{"text":"12345678","index":1}],)"
           R"("usage":{"prompt_tokens":1,"completion_tokens":4},"timings":{}})",
           {7, 0, 6},
           {.sequences = 2}},
          {R"({"choices":[{"message":{"role":"assistant","content":"12345678"}}]})", {7, 0, 2}},
          {R"({"usage":{"prompt_tokens":-5,"completion_tokens":99999999999999999999}})",
           {7, 0, INT32_MAX}},
      }) {
    check_every_cut("application/json", row.reply, row.request, row.tokens, row.reply);
  }
}

TEST_CASE("only the usage chunk that the gateway asked for is taken out") {
  const std::string filter = R"({"choices":[],"prompt_filter_results":[]})";
  const std::string text =
      R"({"choices":[{"text":"a"}],"usage":{"prompt_tokens":70,"completion_tokens":1}})";
  const std::string usage = R"({"choices":[],"usage":{"prompt_tokens":70,"completion_tokens":30}})";
  for (const char* end : {"\n", "\r\n", "\r"}) {
    check_every_cut(events, stream_of({filter, text, usage, "[DONE]"}, end), {.hides_usage = true},
                    {70, 0, 30}, stream_of({filter, text, "[DONE]"}, end));
  }
}

TEST_CASE("a stream without usage pays for what was seen") {
  const auto output = [](const std::vector<std::string>& data, const Prepared& request = {}) {
    return pass(events, {stream_of(data)}, request).tokens.output;
  };
  const std::string packed =
      R"({"choices":[{"delta":{"content":")" + std::string(400, 'a') + R"("}}]})";
  CHECK(output(std::vector<std::string>(40, R"({"choices":[{"delta":{"content":"a"}}]})")) == 40);
  CHECK(output({packed}) == 100);
  CHECK(output({packed}, {.output = 60}) == 60);
  CHECK(output({packed, packed, packed}, {.output = 1}) == 3);
  CHECK(output({R"({"choices":[{"index":0}],"usage":{"completion_tokens":5}})",
                R"({"choices":[{"index":1}],"usage":{"completion_tokens":4}})",
                R"({"choices":[{"index":0}],"usage":{"completion_tokens":6}})"},
               {.samples = 2, .sequences = 2}) == 10);
}

TEST_CASE("a long event is passed on as it comes, and no error is put inside it") {
  Fields fields;
  fields.values["content-type"] = events;
  ReplyMeter meter{fields, {}, {}};
  std::string spare;
  const std::string start = R"(data: {"delta":")" + std::string(max_held_event_bytes, 'a');
  CHECK(meter.pass(start, spare) == start);
  CHECK(meter.error_event(Dialect::openai, preempted()).empty());
  CHECK(meter.pass("\"}\n\ndata: {", spare) == "\"}\n\n");
  CHECK(meter.error_event(Dialect::anthropic, preempted()).starts_with("event: error\ndata: {"));
}

TEST_CASE("estimates follow a model's reports, in a bounded table") {
  ModelTable table;
  const InputSize size{.text_bytes = 4000};
  table.add("dense", "alice", {}).second.estimator.learn(size, 3000);
  CHECK(table.estimate("dense", "alice", size) == 3000);
  CHECK(table.estimate("dense", "bob", size) == 1000);
  CHECK(table.estimate("other", "alice", size) == 1000);

  for (std::size_t i = 0; i < 2 * max_model_users; ++i) {
    table.add(std::to_string(i % 1000), std::to_string(i), {.input = 1});
  }
  std::size_t rows = 0;
  std::int64_t input = 0;
  for (const auto& [name, model] : table.models()) {
    rows += model.users.size();
    for (const auto& [user, own] : model.users) input += own.tokens.input;
  }
  CHECK(table.models().size() == max_models + 1);
  CHECK(rows <= max_model_users + max_models + 1);
  CHECK(input == 2 * max_model_users);
}

}  // namespace
}  // namespace fairgate::policy
