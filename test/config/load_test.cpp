#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "config/document.hpp"
#include "config/duration.hpp"
#include "config/limits_in_words.hpp"
#include "config/token_file.hpp"
#include "test/config/loading.hpp"

namespace fairgate::config::testing {
namespace {

using namespace std::chrono_literals;
using Texts = std::vector<std::string>;
namespace fs = std::filesystem;

const std::string servers = "servers: ['https://a.example'], ";
const std::string event_limits =
    "{apiVersion: eventratelimit.admission.k8s.io/v1alpha1, kind: Configuration, "
    "limits: [{type: Namespace, qps: 50, burst: 100}]}";

KeyPair new_key_pair() {
  EVP_PKEY* key = EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519");
  X509* certificate = X509_new();
  X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
  X509_set_pubkey(certificate, key);
  X509_sign(certificate, key, nullptr);
  BIO* out = BIO_new(BIO_s_mem());
  const auto take = [&] {
    std::string text(BIO_ctrl_pending(out), '\0');
    BIO_read(out, text.data(), static_cast<int>(text.size()));
    return text;
  };
  PEM_write_bio_X509(out, certificate);
  KeyPair pair{take()};
  PEM_write_bio_PrivateKey(out, key, nullptr, nullptr, 0, nullptr, nullptr);
  pair.key_pem = take();
  BIO_free(out);
  X509_free(certificate);
  EVP_PKEY_free(key);
  return pair;
}

const KeyPair& key_pair() {
  static const KeyPair pair = new_key_pair();
  return pair;
}

std::string base64(const std::string& text) {
  std::string out(text.size() * 2, '\0');
  out.resize(static_cast<std::size_t>(EVP_EncodeBlock(
      reinterpret_cast<unsigned char*>(out.data()),
      reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()))));
  return out;
}

// With files for the configuration under test to name.
Options with_files(Options options = {.offline = true}) {
  const std::string& cert = key_pair().cert_pem;
  options.texts = {{"tls.crt", cert},
                   {"cut.crt", cert + cert.substr(0, 100)},
                   {"tls.key", key_pair().key_pem},
                   {"other.key", new_key_pair().key_pem},
                   {"secret", "s3cret\r\n"},
                   {"keys.csv", "s3cret,ann,1\n"},
                   {"kube/token", "from-file\n"},
                   {"kube/ca.crt", cert},
                   {"kube/config", fmt::format(R"(
current-context: one
preferences: {{}}
contexts:
- {{name: one, context: {{cluster: c, user: certificate, namespace: x}}}}
- {{name: two, context: {{cluster: c, user: plugin}}}}
clusters:
- name: c
  cluster: {{server: "https://API.example:6443/", certificate-authority: ca.crt, tls-server-name: k}}
users:
- {{name: certificate, user: {{client-certificate-data: {}, client-key-data: {}}}}}
- name: plugin
  user: {{tokenFile: token, exec: {{command: bin/login, args: [a], env: [{{name: A, value: b}}]}}}}
)",
                                               base64(cert), base64(key_pair().key_pem))}};
  return options;
}

class Folder {
 public:
  Folder() { fs::create_directories(path_ / "..data"); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  void write(const std::string& name, const std::string& text) const {
    std::ofstream{path_ / name} << text;
  }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  fs::path path_ = fs::temp_directory_path() / fmt::format("fairgate-config-{}", getpid());
};

TEST_CASE("durations parse as in Go") {
  for (const auto& [text, expected] : std::vector<std::pair<std::string, Duration>>{
           {"0", 0s},
           {"-0", 0s},
           {"+5s", 5s},
           {"1h2m3s4ms5us6ns", 1h + 2min + 3s + 4ms + 5us + 6ns},
           {"1.5h", 90min},
           {".5s", 500ms},
           {"5.s", 5s},
           {"-1m1s", -61s},
           {"1\xC2\xB5s1\xCE\xBCs", 2us},
           {"0.3333333333333333333333333h", 20min},
           {"9223372036854775807ns", Duration::max()},
           {"-9223372036854775808ns", Duration::min()}}) {
    CAPTURE(text);
    CHECK(parse_duration(text) == expected);
    CHECK(parse_duration(format_duration(expected)) == expected);
  }
  for (const char* text : {"", "-", "3", "00", "s", ".s", "1 s", "1S", "1d", "1s-1s", "1.2.3s",
                           "1e3s", "9223372036854775808ns", "2562048h", "99999999999999999999ns"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_duration(text));
  }
  CHECK(parse_duration_with_days("1d12h") == Duration{36h});
}

TEST_CASE("a CIDR block contains its addresses in either form") {
  const auto contains = [](const char* block, const char* address) {
    return Cidr::parse(block).value().contains(Address::parse(address).value());
  };
  CHECK(contains("192.0.2.9/25", "192.0.2.127"));
  CHECK_FALSE(contains("192.0.2.9/25", "192.0.2.128"));
  CHECK(contains("192.0.2.7", "::ffff:192.0.2.7"));
  CHECK(contains("::ffff:192.0.2.0/120", "192.0.2.7"));
  CHECK(contains("2001:db8::/33", "2001:db8:7fff::1"));
  CHECK_FALSE(contains("0.0.0.0/0", "::1"));
  CHECK_FALSE(contains("::/0", "192.0.2.7"));
  CHECK(Cidr::parse("192.0.2.9/25")->text() == "192.0.2.0/25");
  for (const char* text : {"", "192.0.2.0/33", "192.0.2.0/", "192.0.2/24", "::/129", "::/-1"}) {
    CHECK_FALSE(Cidr::parse(text));
  }
}

TEST_CASE("an upstream alone makes a whole configuration") {
  const Config config = valid(load({.upstreams = {"http://[::1]:8000/", "dns+https://Pool"}}));
  CHECK(config.gateway == Gateway{.listeners = {{{"127.0.0.1", 8080}}}});
  const Backend& backend = config.backends.at(0);
  CHECK(backend.name == "default");
  CHECK(backend.protocol == Protocol::inference);
  CHECK(backend.servers ==
        std::vector<ServerUrl>{{false, false, {"::1", 8000}}, {true, true, {"pool", 443}}});
  CHECK(backend.seats.kind == Seats::Kind::automatic);
  CHECK(backend.timeout == 10min);
  CHECK(backend.max_body_bytes == 32 * mebibyte);
  CHECK(says(load({}), "no upstream"));
}

const std::string everything =
    own("Gateway", R"(
      listeners: [{address: ":0", tls: {certFile: tls.crt, keyFile: tls.key, clientCAFile: tls.crt}},
                  {address: "[::1]:0"}],
      admin: {groups: [ops]}, replicas: 2, drainTimeout: 0s, trustedProxies: [10.0.0.0/8],
      authentication: {tokenFile: keys.csv, anonymous: true, requestHeader: {allowedNames: [sso]}},
      store: {url: "rediss://me@store/3", passwordFile: secret, onFailure: refuse}, stateDir: state,
      timeouts: {idle: 2m}, bounds: {bufferBytes: 1.5Gi, replyBufferBytes: 1000})") +
    own("Backend", servers + R"(match: {hosts: [LLM.example], models: [llama-*]}, seatsPerServer: 4,
      protocol: inference, tokenCost: {cachedInput: 0.1}, passPaths: [/health],
      credentials: {bearerTokenFile: secret})",
        "llama") +
    own("Backend", servers + R"(protocol: kubernetes, tls: {caFile: tls.crt},
      credentials: {frontProxy: {certFile: tls.crt, keyFile: tls.key}})",
        "api") +
    own("RateLimit", R"(
      match: {methods: [post], headers: [X-Tier=batch], sourceCIDRs: [10.0.0.0/8]},
      except: {users: [ci]}, per: [user, "group:team-"], requests: {limit: 10, period: 1d},
      quota: {tokens: 5e9, period: month}, concurrency: 8, maxOutputTokens: 4096, maxWait: 2s)") +
    "---\n" + event_limits;

TEST_CASE("every kind resolves to its values") {
  const Loaded loaded = load_text(everything, with_files({}));
  CHECK(render(loaded.diagnostics).empty());
  const Config config = valid(loaded);

  const Gateway& gateway = config.gateway;
  CHECK(gateway.listeners ==
        std::vector<Listener>{{{"0.0.0.0", 0}, ServerTls{key_pair(), key_pair().cert_pem}},
                              {{"::1", 0}}});
  CHECK(gateway.authentication.tokens == std::vector<TokenEntry>{{sha256("s3cret"), "ann", "1"}});
  CHECK(gateway.store == Store{.server = {.tls = true, .peer = {"store", 6379}},
                               .username = "me",
                               .database = 3,
                               .password = "s3cret",
                               .on_failure = Store::OnFailure::refuse});
  CHECK(gateway.timeouts == Timeouts{.idle = 2min});
  CHECK(gateway.bounds == Bounds{.reply_buffer_bytes = 1000, .buffer_bytes = 1536 * mebibyte});

  const Backend& llama = config.backends.at(0);
  CHECK(llama.match == BackendMatch{{"llama-*"}, {"llm.example"}});
  CHECK(llama.seats == Seats{Seats::Kind::per_server, 4});
  CHECK(llama.token_cost == TokenCost{1, 0.1, 1});
  CHECK(llama.bearer_token == "s3cret");
  const Backend& api = config.backends.at(1);
  CHECK(api.seats == Seats{Seats::Kind::total, 600});
  CHECK(api.timeout == 65s);
  CHECK(api.max_body_bytes == 3 * mebibyte);
  CHECK(api.front_proxy == key_pair());

  using Kind = apf::Dimension::Kind;
  CHECK(config.rate_limits.at(0) ==
        RateLimit{.name = "main",
                  .match = {.methods = {"POST"},
                            .headers = {{"x-tier", "batch"}},
                            .source_cidrs = {*Cidr::parse("10.0.0.0/8")}},
                  .except = RequestMatch{.users = {"ci"}},
                  .per = {{Kind::user}, {Kind::group, "team-"}},
                  .scope = RateLimit::Scope::global,
                  .requests = Rate{10, 24h, 10},
                  .concurrency = 8,
                  .quota = Quota{.tokens = 5'000'000'000, .period = Quota::Period::month},
                  .max_output_tokens = 4096,
                  .max_wait = 2s});
  CHECK(config.event_limits ==
        std::vector<EventLimit>{{EventLimit::Type::namespace_name, 50, 100, 4096}});
}

TEST_CASE("a limit is put in words") {
  const Config config = valid(load_text(everything, with_files({})));
  std::string said;
  for (const auto& [topic, words] : in_words(config.rate_limits.at(0))) {
    said += fmt::format("\n{}: {}", topic, words);
  }
  CHECK(said == R"(
applies to: requests with method "POST", with the given value of header "x-tier", from "10.0.0.0/8"
except: requests by user "ci"
allows: 10 requests every 24h, in bursts of up to 10
allows: 8 open at once
allows: 5000000000 tokens each month (UTC)
allows: 4096 output tokens for one request
counted: for each user and group:team-, across all replicas
paces: for up to 2s before refusing)");
  CHECK(in_words(config.event_limits.at(0)) ==
        "50 event writes every 1s, in bursts of up to 100, for each namespace");
}

TEST_CASE("the defaulted objects load as the given ones did, and hold no secret") {
  const Loaded loaded = load_text(everything, with_files({}));
  CHECK(loaded.objects.find("s3cret") == std::string::npos);
  CHECK(valid(load_text(loaded.objects, with_files({}))) == valid(loaded));
  CHECK(valid(load_text(json_to_yaml(loaded.objects), with_files({}))) == valid(loaded));
}

TEST_CASE("each fault is reported once, at its field, with a fix") {
  const auto gateway = [](const std::string& spec) { return own("Gateway", spec); };
  const auto tls = [&](const std::string& t) { return gateway("listeners: [{tls: {" + t + "}}]"); };
  const auto backend = [](const std::string& spec) { return own("Backend", servers + spec); };
  const auto server = [](const std::string& url) {
    return own("Backend", "servers: ['" + url + "']");
  };
  const auto limit = [](const std::string& spec) { return own("RateLimit", spec); };
  for (const auto& [text, field] : std::vector<std::pair<std::string, std::string>>{
           {gateway("listeners: [{address: 8080}]"), "spec.listeners[0].address"},
           {gateway("listeners: [{address: 'a:65536'}]"), "spec.listeners[0].address"},
           {gateway("admin: {address: '127.0.0.1:8080'}"), "spec.admin.address"},
           {gateway("replicas: 0"), "spec.replicas"},
           {gateway("drainTimeout: 30"), "spec.drainTimeout"},
           {gateway("timeouts: {head: 0s}"), "spec.timeouts.head"},
           {gateway("timeouts: 5s"), "spec.timeouts"},
           {gateway("bounds: {bufferBytes: 512MB}"), "spec.bounds.bufferBytes"},
           {gateway("store: {url: 'redis://:s3cret@a'}"), "spec.store.url"},
           {gateway("authentication: {tokenFile: missing}"), "spec.authentication.tokenFile"},
           {gateway("authentication: {requestHeader: {allowedNames: [a]}}"),
            "spec.authentication.requestHeader.allowedNames"},
           {tls("certFile: tls.crt"), "spec.listeners[0].tls.keyFile"},
           {tls("certFile: tls.crt, keyFile: other.key"), "spec.listeners[0].tls.keyFile"},
           {tls("certFile: tls.crt, keyFile: secret"), "spec.listeners[0].tls.keyFile"},
           {tls("clientCAFile: cut.crt"), "spec.listeners[0].tls.clientCAFile"},
           {tls("clientCAFile: tls.crt") + backend("protocol: kubernetes"),
            "spec.listeners[0].tls.clientCAFile"},
           {own("Backend", ""), "spec.servers"},
           {server("localhost:8000"), "spec.servers[0]"},
           {server("http://a:70000"), "spec.servers[0]"},
           {server("http://a/v1"), "spec.servers[0]"},
           {server("http://me:s3cret@a"), "spec.servers[0]"},
           {backend("seats: 1, seatsPerServer: 1"), "spec.seats"},
           {backend("protocol: kubernetes, seats: auto"), "spec.seats"},
           {backend("match: {hosts: ['a:80']}"), "spec.match.hosts[0]"},
           {backend("match: {models: ['*-8b']}"), "spec.match.models[0]"},
           {backend("credentials: {bearerToken: s3cret}"), "spec.credentials.bearerToken"},
           {backend("protocol: kubernetes, credentials: {bearerTokenFile: secret}"),
            "spec.credentials.bearerTokenFile"},
           {backend("protocol: inference, credentials: {kubeconfig: kube/config}"),
            "spec.credentials.kubeconfig"},
           {backend("credentials: {kubeconfig: kube/config, context: three}"),
            "spec.credentials.context"},
           {limit("per: [user]"), "spec"},
           {limit("deny: true, per: [group]"), "spec.per[0]"},
           {limit("deny: true, match: {users: ann}"), "spec.match.users"},
           {limit("deny: true, scope: global"), "spec.scope"},
           {limit("requests: {limit: 10}"), "spec.requests.period"},
           {limit("tokens: {limit: 0, period: 1s}"), "spec.tokens.limit"},
           {limit("quota: {tokens: 1, period: day}"), "spec.quota"},
           {own("Ratelimit", ""), "kind"}}) {
    const Loaded loaded = load_text(text, with_files());
    CAPTURE(text, render(loaded.diagnostics));
    REQUIRE(loaded.diagnostics.size() == 1);
    CHECK(fields(loaded) == Fields{field});
    CHECK(loaded.diagnostics[0].line == 2);
    CHECK_FALSE(loaded.diagnostics[0].fix.empty());
    CHECK_FALSE(says(loaded, "s3cret"));
  }
}

TEST_CASE("all errors come at once, each with its line") {
  const std::string expected = R"(a.yaml:5: error: spec.server: unknown field (in Backend "b")
  fix: did you mean "servers"?
a.yaml:7: error: spec.servers[0]: must have no path: requests keep their own (in Backend "b")
  fix: write http://a:8000
)";
  CHECK(render(load_text(R"(apiVersion: fairgate/v1
kind: Backend
metadata: {name: b}
spec:
  server: 1
  servers:
  - http://a:8000/v1
)")
                   .diagnostics) == expected);
  CHECK(render(load_text(R"({"apiVersion": "fairgate/v1",
"kind": "Backend",
"metadata": {"name": "b"},
"spec": {
  "server": 1,
  "servers": [
    "http://a:8000/v1"
]}})")
                   .diagnostics) == expected);
}

TEST_CASE("a file that is empty, cut short or without end is refused by name") {
  std::string aliases = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n";
  for (int i = 1; i < 30; ++i) aliases += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  for (const auto& [text, reason] : std::vector<std::pair<std::string, std::string>>{
           {"", "is empty"},
           {"\xEF\xBB\xBF\r\n", "is empty"},
           {"# later\n---\n", "no objects"},
           {"{apiVersion: v1, kind: List, items: []}", "no objects"},
           {"kind: Gateway\nspec:\n  stateDir: \"sta", "never closed"},
           {"kind: Gateway\nspec:\n  stateDir: 'sta\n", "never closed"},
           {R"({"kind": "Gateway", "spec": {)", "not valid YAML"},
           {",", "stray"},
           {"kind: Gateway\nspec:\n\treplicas: 1\n\tstateDir: a\n", "tab"},
           {"kind:\xC2\xA0Gateway\nspec: {}\n", "no-break space"},
           {"kind: caf\xE9\n", "another encoding"},
           {"kind: \xF4\x90\x80\x80\n", "another encoding"},
           {"kind: \xF8\x88\x80\x80\x80\n", "another encoding"},
           {"kind: Gateway\nkind: Backend\n", "duplicate key"},
           {R"({"kind": 1, "kind": 2})", "duplicate key"},
           {"verbs: [*]", "quote a value"},
           {"a: &a [*a]", "its own anchor"},
           {std::string(200, '[') + std::string(200, ']'), "nested"},
           {aliases, "aliases expand"},
           {"s3cret,ann,1\n", "not an object"},
           {own("Gateway", "") + own("Gateway", "", "other"), "second Gateway"}}) {
    CAPTURE(text);
    const Loaded loaded = load_text(text);
    CHECK_FALSE(loaded.config);
    CHECK(says(loaded, reason));
    CHECK(loaded.diagnostics.at(0).file == "a.yaml");
  }
}

TEST_CASE("flags win over files") {
  const Config config = valid(load_text(
      own("Gateway", "listeners: [{address: ':1', tls: {certFile: gone, keyFile: gone}}]") +
          own("Backend", servers + "protocol: inference, seatsPerServer: 2, maxQueueWait: 1s"),
      with_files({.upstreams = {"http://b"},
                  .protocol = Protocol::kubernetes,
                  .listen = "localhost:0",
                  .admin = "localhost:0",
                  .seats = 7,
                  .max_queue_wait = "3s",
                  .tls_cert_file = "tls.crt",
                  .tls_private_key_file = "tls.key"})));
  CHECK(config.gateway.listeners.at(0) == Listener{{"localhost", 0}, ServerTls{key_pair()}});
  CHECK(config.gateway.admin.listener.address == HostPort{"localhost", 0});
  const Backend& backend = config.backends.at(0);
  CHECK(backend.servers.at(0).text() == "http://b:80");
  CHECK(backend.protocol == Protocol::kubernetes);
  CHECK(backend.seats == Seats{Seats::Kind::total, 7});
  CHECK(backend.max_queue_wait == 3s);

  CHECK(fields(load({.upstreams = {"b"},
                     .context = "c",
                     .listen = "80",
                     .seats = 0,
                     .max_queue_wait = "3"})) ==
        Fields{"--upstream", "--context", "--listen", "--seats", "--max-queue-wait"});
  CHECK(fields(load_text(own("Backend", servers, "a") + own("Backend", servers, "b"),
                         {.upstreams = {"http://b"}})) == Fields{"--upstream"});
}

TEST_CASE("the apiserver's in-flight flags give seats, or limits when fairness is off") {
  Options options{.max_requests_inflight = 10, .offline = true};
  CHECK(valid(load(options)).backends[0].seats == Seats{Seats::Kind::total, 210});
  options.enable_priority_and_fairness = false;
  CHECK(valid(load(options)).backends[0].max_in_flight == MaxInFlight{10, 200});
}

TEST_CASE("only an offline command guesses the protocol, and it says so") {
  const Loaded offline = load_text(event_limits);
  CHECK(valid(offline).backends[0].protocol == Protocol::kubernetes);
  CHECK(says(offline, "note: "));
  const Loaded serving = load_text(event_limits, {.upstreams = {"http://a"}});
  CHECK_FALSE(serving.config);
  CHECK(says(serving, "--protocol"));
}

TEST_CASE("stand-ins replace servers and credentials by protocol") {
  const Config config = valid(load_text(
      everything,
      with_files({.kubernetes_stand_ins = {"http://k"}, .inference_stand_ins = {"http://i"}})));
  CHECK(config.backends[0].servers.at(0).peer.host == "i");
  CHECK(config.backends[0].bearer_token.empty());
  CHECK(config.backends[1].servers.at(0).peer.host == "k");
}

TEST_CASE("a kubeconfig gives the server, its trust, our user and a TLS listener") {
  const Config config = valid(load(with_files({.kubeconfig = "kube/config"})));
  CHECK(config.gateway.listeners.at(0).tls == ServerTls{});
  const Backend& backend = config.backends.at(0);
  CHECK(backend.protocol == Protocol::kubernetes);
  CHECK(backend.servers.at(0).text() == "https://api.example:6443");
  CHECK(backend.tls == ClientTls{key_pair().cert_pem, "k"});
  CHECK(backend.cluster_user == ClusterUser{.context = "one", .key_pair = key_pair()});

  const Config other = valid(load(
      with_files({.upstreams = {"https://b"}, .kubeconfig = "kube/config", .context = "two"})));
  CHECK(other.backends[0].servers.at(0).peer.host == "b");
  CHECK(other.backends[0].cluster_user ==
        ClusterUser{
            .context = "two",
            .token = "from-file",
            .token_file = "kube/token",
            .exec = ExecPlugin{.command = "kube/bin/login", .args = {"a"}, .env = {{"A", "b"}}}});
}

TEST_CASE("a column's title never becomes a token") {
  const std::string header = GENERATE("Key,User,UID", "API key,Name,Id", "api_key,username,uid");
  Diagnostics diagnostics;
  CHECK(parse_token_file("keys.csv", header + "\nmy-key,user,uid", diagnostics) ==
        std::vector<TokenEntry>{{sha256("my-key"), "user", "uid"}});
}

TEST_CASE("a token file reads as the apiserver's, and as a spreadsheet saves it") {
  Diagnostics diagnostics;
  const auto entries = parse_token_file(
      "keys.csv",
      "Token,User,UID,Groups\r\n"
      "old,zed,0\n"
      "\"k\"\"1\", ann ,1,\"a, b\",\r\n,,,\r\n\r\n"
      "#off,bob,2\n"
      "sha256:BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD,cy,\n"
      "old,dee,4",
      diagnostics);
  CHECK(entries == std::vector<TokenEntry>{{sha256("old"), "dee", "4"},
                                           {sha256("k\"1"), "ann", "1", {"a", "b"}},
                                           {sha256("abc"), "cy", ""}});
  REQUIRE(diagnostics.size() == 1);
  CHECK(diagnostics[0].severity == Severity::warning);
  CHECK(diagnostics[0].line == 8);

  for (const char* row :
       {"s3cret", "s3cret;ann;1;a,b,c", "s3cret,,1", "s3cret,ann,1,\"a", "sha256:s3cret,ann,1"}) {
    CAPTURE(row);
    diagnostics.clear();
    CHECK(parse_token_file("keys.csv", row, diagnostics).empty());
    CHECK(has_errors(diagnostics));
    CHECK(render(diagnostics).find("s3cret") == std::string::npos);
  }
}

TEST_CASE("a folder loads as a mounted ConfigMap does, and all that was read is listed") {
  const Folder folder;
  folder.write("..data/b.yml", own("Backend", servers + "protocol: kubernetes", "b"));
  fs::create_symlink("..data/b.yml", folder / "b.yml");
  folder.write("a.yaml", own("Backend", servers + "protocol: inference, match: {hosts: [a]}", "a"));
  folder.write("admission.json", R"({"apiVersion": "apiserver.config.k8s.io/v1",
      "kind": "AdmissionConfiguration",
      "plugins": [{"name": "EventRateLimit", "path": "events.yaml"}]})");
  folder.write("events.yaml", event_limits);
  folder.write(".swap.yaml", "[");
  folder.write("README.md", "[");
  const Loaded loaded = load({.paths = {folder / ""}});
  const Config config = valid(loaded);
  CHECK(config.backends.at(0).name == "a");
  CHECK(config.backends.at(1).name == "b");
  CHECK(config.event_limits.size() == 1);
  CHECK(loaded.files == Texts{folder / "", folder / "a.yaml", folder / "admission.json",
                              folder / "events.yaml", folder / "b.yml"});

  folder.write("a.yaml", "");
  CHECK(fields(load({.paths = {folder / ""}})) == Fields{folder / "a.yaml"});
  const Loaded missing = load({.paths = {folder / "gone.yaml"}});
  CHECK(says(missing, "No such file"));
  CHECK(missing.files == Texts{folder / "gone.yaml"});
}

TEST_CASE("EventRateLimit may stand inside an AdmissionConfiguration") {
  const std::string admission =
      "{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration, plugins: "
      "[{name: PodSecurity, path: gone}, {name: EventRateLimit, configuration: ";
  CHECK(valid(load_text(admission + event_limits + "}]}")).event_limits.at(0).qps == 50);
  CHECK(fields(load_text(admission + "{kind: Configuration, limits: [{type: User, qps: 0}]}}]}")) ==
        Fields{"apiVersion", "limits[0].qps", "limits[0].burst"});
}

}  // namespace
}  // namespace fairgate::config::testing
