#include "gateway/process.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <string>
#include <system_error>

namespace fairgate::gateway {
namespace {

constexpr std::size_t unlimited = SIZE_MAX;

std::size_t cpus_of(long quota, long period) {
  return quota > 0 && period > 0 ? static_cast<std::size_t>((quota + period - 1) / period)
                                 : unlimited;
}

// The tightest quota from this process's cgroup up to the root.
std::size_t cgroup_v2_cpus() {
  std::string group;
  std::ifstream membership{"/proc/self/cgroup"};
  for (std::string line; std::getline(membership, line);) {
    if (line.starts_with("0::/")) group = line.substr(3);
  }
  for (std::size_t cpus = unlimited;; group.erase(group.rfind('/'))) {
    long quota = 0;
    long period = 0;
    std::ifstream{"/sys/fs/cgroup" + group + "/cpu.max"} >> quota >> period;
    cpus = std::min(cpus, cpus_of(quota, period));
    if (group.empty()) return cpus;
  }
}

std::size_t cgroup_v1_cpus() {
  long quota = 0;
  long period = 0;
  std::ifstream{"/sys/fs/cgroup/cpu/cpu.cfs_quota_us"} >> quota;
  std::ifstream{"/sys/fs/cgroup/cpu/cpu.cfs_period_us"} >> period;
  return cpus_of(quota, period);
}

sigset_t handled_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  return signals;
}

}  // namespace

std::size_t usable_cpus() {
  cpu_set_t allowed;
  const int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return std::min({static_cast<std::size_t>(count), cgroup_v2_cpus(), cgroup_v1_cpus()});
}

std::size_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
}

void exit_within(std::chrono::seconds time) {
  std::signal(SIGALRM, [](int /*signal*/) { _exit(0); });
  alarm(static_cast<unsigned>(time.count()));
}

void Signals::block() {
  sigset_t signals = handled_signals();
  sigaddset(&signals, SIGPIPE);  // A log's reader may go away.
  sigaddset(&signals, SIGXFSZ);  // A file that may not grow is reported like a full disk.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Signals::Signals(net::Loop& loop, std::function<void(int)> receiver)
    : receiver_{std::move(receiver)} {
  const sigset_t signals = handled_signals();
  descriptor_ = net::Descriptor{signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC)};
  if (!loop.watch(descriptor_, *this)) {
    throw std::system_error{errno, std::generic_category(), "cannot wait for signals"};
  }
}

void Signals::on_ready(std::uint32_t /*epoll_events*/) {
  signalfd_siginfo signal{};
  while (read(descriptor_.get(), &signal, sizeof signal) > 0) {
    receiver_(static_cast<int>(signal.ssi_signo));
  }
}

}  // namespace fairgate::gateway
