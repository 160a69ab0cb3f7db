// The command line. Exit codes: 0 success, 1 failure, 2 bad usage.
#include <CLI/CLI.hpp>

#include <map>

#include "cmd/commands.hpp"
#include "config/text.hpp"

namespace fairgate::cmd {
namespace {

constexpr int bad_usage = 2;

struct Arguments {
  config::Options options;
  ServeOptions serving;
  SimulateOptions simulating;
  Question question;
  Output output = Output::text;
  std::string uid;
  bool batch = false;
};

// An option that takes one of a few words.
template <class Target, class Value>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Target& target,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto store = [&target, choices](const std::string& word) { target = choices.at(word); };
  std::string words;
  for (const auto& choice : choices) words += (words.empty() ? "" : "|") + choice.first;
  return command.add_option_function<std::string>(flag, store, help)
      ->type_name(words)
      ->check(CLI::IsMember(choices).description(""));
}

CLI::Validator count_from(int least, int most) { return CLI::Range(least, most).description(""); }

void add_configuration(CLI::App& command, config::Options& options) {
  command
      .add_option("-f,--filename", options.paths, "A file or a folder of YAML or JSON; repeatable")
      ->type_name("PATH")
      ->allow_extra_args(false);
  add_choice(command, "--protocol", options.protocol,
             std::map<std::string, config::Protocol>{{"kubernetes", config::Protocol::kubernetes},
                                                     {"inference", config::Protocol::inference}},
             "What the upstream speaks; any plain HTTP service works as inference");
  command.add_option("--seats", options.seats, "How many requests the upstream runs at once")
      ->type_name("N")
      ->check(count_from(1, INT32_MAX));
}

void add_cluster(CLI::App& command, config::Options& options, const char* purpose) {
  command.add_option("--kubeconfig", options.kubeconfig, purpose)->type_name("FILE");
  command.add_option("--context", options.context, "The kubeconfig's context (its current one)")
      ->type_name("NAME");
}

constexpr const char* under_the_files = "Read this cluster's objects, and lay the files over them";

void add_serving(CLI::App& command, Arguments& arguments) {
  config::Options& options = arguments.options;
  ServeOptions& serving = arguments.serving;
  command.add_option("--listen", options.listen, "Where callers connect (127.0.0.1:8080)")
      ->type_name("HOST:PORT");
  command.add_option("--admin", options.admin, "Health, metrics and dumps (127.0.0.1:9180)")
      ->type_name("HOST:PORT");
  command.add_option("--threads", serving.threads, "Workers (the CPUs that the cgroup allows)")
      ->type_name("N")
      ->check(count_from(1, 1024));
  command
      .add_option("--max-queue-wait", options.max_queue_wait, "The longest wait for a seat (15s)")
      ->type_name("DURATION");
  command
      .add_option("--access-log", serving.access_log, "A line of JSON a request; - is stdout (off)")
      ->type_name("PATH");
  add_choice(
      command, "--log-format", serving.log_format,
      std::map<std::string, log::Format>{{"text", log::Format::text}, {"json", log::Format::json}},
      "The form of the log on stderr (text)");
  add_choice(command, "--log-level", serving.log_level,
             std::map<std::string, log::Level>{{"info", log::Level::info},
                                               {"warning", log::Level::warning},
                                               {"error", log::Level::error}},
             "The least that is logged (info)");
}

CLI::App* add_serve(CLI::App& app, Arguments& arguments) {
  config::Options& options = arguments.options;
  CLI::App& command = *app.add_subcommand("serve", "Run the gateway");
  command.footer(R"(Flags win over files. Examples:
  fairgate serve --upstream http://127.0.0.1:8000 --seats 8
  fairgate serve --kubeconfig ~/.kube/config --write-kubeconfig through-fairgate.yaml
  fairgate serve -f /etc/fairgate)");
  add_configuration(command, options);
  command.add_option("--upstream", options.upstreams, "A server to forward to; repeatable")
      ->type_name("URL")
      ->allow_extra_args(false);
  add_cluster(command, options, "Stand in front of this cluster");
  command
      .add_option("--write-kubeconfig", arguments.serving.write_kubeconfig,
                  "Write a kubeconfig that points at the gateway and trusts it")
      ->type_name("FILE");
  add_serving(command, arguments);
  command.add_flag("--debug-headers", arguments.serving.debug_headers,
                   "Name the schema, level, seats and wait in every reply");
  command
      .add_option("--tls-cert-file", options.tls_cert_file, "The listener's certificate, in PEM")
      ->type_name("FILE");
  command.add_option("--tls-private-key-file", options.tls_private_key_file, "Its key")
      ->type_name("FILE");
  command
      .add_option("--max-requests-inflight", options.max_requests_inflight,
                  "With the next flag, adds up to the seats (400)")
      ->type_name("N")
      ->check(count_from(0, INT32_MAX));
  command
      .add_option("--max-mutating-requests-inflight", options.max_mutating_requests_inflight,
                  "As kube-apiserver's flag (200)")
      ->type_name("N")
      ->check(count_from(0, INT32_MAX));
  command.add_flag("--enable-priority-and-fairness", options.enable_priority_and_fairness,
                   "With =false nothing queues, and those two flags are plain limits");
  return &command;
}

CLI::App* add_demo(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(
      "demo", "Run in front of built-in stand-ins, and print curl lines to try");
  command.footer("It serves an example configuration, or yours with -f.");
  add_configuration(command, arguments.options);
  add_serving(command, arguments);
  return &command;
}

CLI::App* add_check(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("check", "Load a configuration as serve does, and show what it means");
  command.footer(R"(Exits with 0 if it is valid, 1 if not, and 2 on bad usage. Example:
  kubectl get flowschemas,prioritylevelconfigurations -o yaml > apf.yaml
  fairgate check -f apf.yaml --seats 600)");
  add_configuration(command, arguments.options);
  add_cluster(command, arguments.options, under_the_files);
  add_choice(command, "-o,--output", arguments.output,
             std::map<std::string, Output>{{"json", Output::json}, {"yaml", Output::yaml}},
             "Print the given objects, defaulted, as one List");
  return &command;
}

CLI::App* add_explain(CLI::App& app, Arguments& arguments) {
  Question& question = arguments.question;
  CLI::App& command =
      *app.add_subcommand("explain", "Show how one request would be classified, and why");
  command.footer(R"(It adds the groups that the apiserver would. Example:
  fairgate explain -f apf.yaml --user alice --group team-a GET /api/v1/namespaces/web/pods)");
  add_configuration(command, arguments.options);
  add_cluster(command, arguments.options, under_the_files);
  command.add_option("--user", question.user, "The caller (system:anonymous)")->type_name("NAME");
  command.add_option("--group", question.groups, "A group of the caller; repeatable")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_option("--address", question.address, "The caller's address (127.0.0.1)")
      ->type_name("IP");
  command.add_option("--host", question.host, "The host that is asked for")->type_name("NAME");
  command.add_option("-H,--header", question.headers, "A header field, as for curl; repeatable")
      ->type_name("'NAME: VALUE'")
      ->allow_extra_args(false);
  command.add_option("--model", question.model, "The model that the body names")->type_name("NAME");
  auto* method = command.add_option("METHOD", question.method, "Such as GET")
                     ->type_name("")
                     ->transform(config::upper);
  command.add_option("TARGET", question.target, "The path and query")
      ->type_name("")
      ->check([](const std::string& target) -> std::string {
        if (target.starts_with('/') || target == "*") return {};
        return "give the path alone, such as /api/v1/pods; --host takes the host";
      });
  command
      .add_flag("--batch", arguments.batch,
                "Answer each line of JSON on stdin (method, target, user, groups) with one")
      ->excludes(method);
  command.add_option("--uid", arguments.uid, "Name the object behind a reply's UID header")
      ->type_name("UID")
      ->excludes(method)
      ->excludes("--batch");
  command.callback([&arguments] {
    if (!arguments.batch && arguments.uid.empty() && arguments.question.target.empty()) {
      throw CLI::RequiredError{"METHOD TARGET, --uid or --batch"};
    }
  });
  return &command;
}

CLI::App* add_simulate(CLI::App& app, Arguments& arguments) {
  SimulateOptions& simulating = arguments.simulating;
  CLI::App& command = *app.add_subcommand(
      "simulate", "Replay a log or a workload on virtual time, and show who waits or is refused");
  command.footer(R"(Examples:
  fairgate simulate -f now/ --compare proposed/ --audit-log audit.log.gz --html report.html
  fairgate simulate -f fairgate.yaml --workload monday.yaml --seats 32)");
  add_configuration(command, arguments.options);
  add_cluster(command, arguments.options, under_the_files);
  auto* logs = command
                   .add_option("--audit-log", simulating.logs,
                               "An audit log or our access log, gzip too; - is stdin; repeatable")
                   ->type_name("FILE")
                   ->allow_extra_args(false);
  command.add_option("--workload", simulating.workload, "A file of callers, rates and durations")
      ->type_name("FILE")
      ->excludes(logs);
  command
      .add_option("--compare", simulating.compare, "A second configuration, in place of all of -f")
      ->type_name("PATH")
      ->allow_extra_args(false);
  command.add_option("--html", simulating.html, "Also write one page of plots over time")
      ->type_name("FILE");
  add_choice(command, "-o,--output", arguments.output,
             std::map<std::string, Output>{{"json", Output::json}}, "Print the whole report");
  command.callback([&simulating] {
    if (simulating.logs.empty() && simulating.workload.empty()) {
      throw CLI::RequiredError{"--audit-log or --workload"};
    }
  });
  return &command;
}

int run(int count, char** words) {
  CLI::App app{"fairgate: an HTTP reverse proxy that decides who goes next.", "fairgate"};
  app.footer("Start with `fairgate demo`. Each command has its own --help.");
  app.set_version_flag("--version", "fairgate " FAIRGATE_VERSION);
  app.require_subcommand(1);
  app.get_formatter()->column_width(40);

  Arguments arguments;
  const CLI::App* serving = add_serve(app, arguments);
  const CLI::App* demonstrating = add_demo(app, arguments);
  const CLI::App* checking = add_check(app, arguments);
  add_explain(app, arguments);
  const CLI::App* simulating = add_simulate(app, arguments);
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    if (app.get_subcommands().empty()) {
      app.failure_message([](const CLI::App* whole, const CLI::Error&) { return whole->help(); });
    }
    return app.exit(error) == 0 ? 0 : bad_usage;
  }

  if (serving->parsed()) return serve(arguments.options, arguments.serving);
  if (demonstrating->parsed()) return demo(arguments.options, arguments.serving);
  arguments.options.offline = true;
  add_cluster_objects(arguments.options);
  if (checking->parsed()) return check(arguments.options, arguments.output);
  if (simulating->parsed()) {
    return run_simulation(arguments.options, arguments.simulating, arguments.output);
  }
  if (!arguments.uid.empty()) return explain_uid(arguments.options, arguments.uid);
  return arguments.batch ? explain_batch(arguments.options)
                         : explain(arguments.options, arguments.question);
}

}  // namespace
}  // namespace fairgate::cmd

int main(int count, char** words) {
  try {
    return fairgate::cmd::run(count, words);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
