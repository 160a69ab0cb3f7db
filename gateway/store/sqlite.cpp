#include "gateway/store/sqlite.hpp"

#include <fmt/core.h>
#include <sqlite3.h>

#include <filesystem>
#include <stdexcept>

namespace fairgate::store {

Statement::Statement(const Database& database, std::string_view sql)
    : database_{database}, statement_{nullptr, sqlite3_finalize} {
  sqlite3_stmt* made = nullptr;
  database.check(sqlite3_prepare_v2(database.handle_.get(), sql.data(),
                                    static_cast<int>(sql.size()), &made, nullptr));
  statement_.reset(made);
}

bool Statement::step() {
  const int result = sqlite3_step(statement_.get());
  if (result != SQLITE_ROW && result != SQLITE_DONE) database_.check(result);
  return result == SQLITE_ROW;
}

std::int64_t Statement::integer(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}

std::string Statement::text(int column) const {
  const auto* start = sqlite3_column_text(statement_.get(), column);
  return {start, start + sqlite3_column_bytes(statement_.get(), column)};
}

void Statement::reset() { sqlite3_reset(statement_.get()); }

void Statement::bind(int position, std::int64_t value) {
  database_.check(sqlite3_bind_int64(statement_.get(), position, value));
}

void Statement::bind(int position, std::string_view value) {
  // A null pointer would bind NULL.
  database_.check(sqlite3_bind_text64(statement_.get(), position, value.empty() ? "" : value.data(),
                                      value.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

Database::Database(const std::string& folder, const std::string& file, const Format& format)
    : path_{folder.empty() ? ":memory:" : std::filesystem::absolute(folder + "/" + file).string()},
      handle_{nullptr, sqlite3_close} {
  if (std::error_code error; !folder.empty()) {
    std::filesystem::create_directories(folder, error);
    if (error) throw std::system_error{error, "cannot make the stateDir " + folder};
  }
  sqlite3* opened = nullptr;
  const int result = sqlite3_open(path_.c_str(), &opened);
  handle_.reset(opened);
  check(result);
  execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA temp_store = MEMORY");

  transact([&] {
    Statement query{*this, "PRAGMA user_version"};
    const std::int64_t found = query.step() ? query.integer(0) : 0;
    query.with();
    if (found != 0 && found != format.version) {
      throw std::runtime_error{fmt::format(
          "{} is in format {}, and this fairgate reads format {}. Run the version that wrote it, "
          "or move the file away to start from nothing",
          path_, found, format.version)};
    }
    if (found == 0) execute(format.schema);
    execute(fmt::format("PRAGMA user_version = {}", format.version));
  });
}

void Database::transact(const std::function<void()>& work) {
  execute("BEGIN EXCLUSIVE");
  try {
    work();
    execute("COMMIT");
  } catch (...) {
    // After some failures SQLite has rolled back already, and this fails harmlessly.
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Database::execute(const std::string& sql) {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::check(int result) const {
  if (result == SQLITE_OK) return;
  throw std::runtime_error{fmt::format(
      "{}: {}", path_,
      result == SQLITE_BUSY ? "another process owns it. Give each replica its own stateDir"
                            : sqlite3_errmsg(handle_.get()))};
}

}  // namespace fairgate::store
