// The programs and sockets that tests talk to.
#pragma once

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "harness.hpp"

/// A child with only the given variables. Its stdout and stderr go to `output`.
class Process {
public:
    explicit Process(Recorder::Lines arguments, Recorder::Lines variables = {}) {
        const auto argv = pointers(arguments);
        const auto envp = pointers(variables);
        int in[2];
        int out[2];
        CHECK(pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0);
        pid_ = fork();
        if (pid_ == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            std::signal(SIGINT, SIG_DFL); // A shell has its background jobs ignore it.
            dup2(in[0], 0);
            dup2(out[1], 1);
            dup2(out[1], 2);
            execve(argv[0], argv.data(), envp.data());
            _exit(127);
        }
        CHECK(pid_ > 0);
        close(in[0]);
        close(out[1]);
        input_ = in[1];
        reader_ = in_background([lines = output, from = out[0]] {
            std::string line;
            for (char c = 0; read(from, &c, 1) == 1;) {
                if (c == '\n') {
                    lines.add(std::exchange(line, {}));
                } else {
                    line += c;
                }
            }
            close(from);
        });
    }

    ~Process() { kill(); }

    void type(const std::string& text) const { CHECK(write(input_, text.data(), text.size()) > 0); }
    void signal(int number) const { ::kill(pid_, number); }

    void stop() const {
        signal(SIGSTOP);
        waitpid(pid_, nullptr, WUNTRACED);
    }

    void kill() {
        if (pid_ == 0) return;
        signal(SIGKILL);
        reap();
    }

    /// Ends its input, checks its wait status, and gives its output.
    std::string finish(int expected_status = 0, std::chrono::seconds within = wait_limit) {
        close(std::exchange(input_, -1));
        const bool ended = reader_.wait_for(within) == std::future_status::ready;
        if (!ended) signal(SIGKILL);
        const int status = reap();
        check(status == expected_status, __FILE__, __LINE__,
              "status " + std::to_string(status) + " after: " + output.text());
        return output.text();
    }

    const Recorder output;

private:
    static std::vector<char*> pointers(Recorder::Lines& lines) {
        std::vector<char*> all;
        for (auto& line : lines) all.push_back(line.data());
        all.push_back(nullptr);
        return all;
    }

    int reap() {
        int status = 0;
        waitpid(std::exchange(pid_, 0), &status, 0);
        if (input_ >= 0) close(input_);
        reader_.wait();
        return status;
    }

    pid_t pid_ = 0;
    int input_ = -1;
    std::future<void> reader_;
};

inline Recorder::Lines own_variables() {
    Recorder::Lines all;
    for (auto** entry = environ; *entry; ++entry) all.push_back(*entry);
    return all;
}

inline std::string example(const std::string& name) {
    const char* folder = std::getenv("EXAMPLES");
    return (folder ? folder : "build/examples") + ("/bin/" + name);
}

/// A configuration whose timeouts outlast any test.
inline ConfigBuilder with_long_timeouts(ClientType type, const std::string& endpoint) {
    ConfigBuilder builder(type);
    builder.set("endpoints", endpoint).set("ssl-enabled", false).set("log-level", "off");
    for (const auto* key : {"request-timeout", "startup-timeout", "callback-timeout"}) {
        builder.set(key, 30min);
    }
    if (type == ClientType::Producer) builder.set("send-timeout", 30min);
    return builder;
}

struct Server {
    ConfigBuilder producer() const {
        return std::move(
            with_long_timeouts(ClientType::Producer, endpoint).set("topics", "orders"));
    }
    ConfigBuilder consumer(ClientType type) const {
        return std::move(
            with_long_timeouts(type, endpoint).set("group", "workers").subscribe("orders"));
    }

    std::string endpoint;
};

/// A standalone `rmqctl gateway`.
class Gateway : public Server {
public:
    explicit Gateway(const std::string& address = "127.0.0.1:0")
        : process_({variable("RMQCTL"), "gateway", "--listen", address, "--admin", "127.0.0.1:0",
                    "--ephemeral", "--json"}) {
        const auto ready = process_.output.await("\"listen\"");
        endpoint = field(ready, "listen");
        admin_ = field(ready, "admin");
    }

    /// Runs an operator's command, and gives its output.
    std::string rmqctl(Recorder::Lines arguments) const {
        arguments.insert(arguments.begin(), variable("RMQCTL"));
        arguments.insert(arguments.end(), {"--admin", admin_});
        return Process(arguments).finish();
    }

    /// `rmqctl clients --json`, without its spaces and line breaks.
    std::string clients() const {
        auto json = rmqctl({"clients", "--json"});
        json.erase(std::remove_if(json.begin(), json.end(), isspace), json.end());
        return json;
    }

    /// From now on it never answers, so what is sent stays in the producer's buffer.
    void freeze() const { process_.stop(); }
    void thaw() const { process_.signal(SIGCONT); }
    void kill() { process_.kill(); }

private:
    static std::string field(const std::string& json, const std::string& name) {
        const auto start = json.find('"' + name + "\":\"") + name.size() + 4;
        return json.substr(start, json.find('"', start) - start);
    }

    Process process_;
    std::string admin_;
};

/// Takes connections, and never reads or answers.
class SilentServer : public Server {
public:
    SilentServer() {
        sockaddr_in address{};
        address.sin_family = AF_INET;
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        auto* generic = reinterpret_cast<sockaddr*>(&address);
        socklen_t size = sizeof address;
        CHECK(bind(socket_, generic, size) == 0 && listen(socket_, 64) == 0);
        CHECK(getsockname(socket_, generic, &size) == 0);
        endpoint = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    }
    ~SilentServer() { close(socket_); }

    void await_connection() const {
        pollfd waiting{socket_, POLLIN, 0};
        CHECK(poll(&waiting, 1, static_cast<int>(wait_limit / 1ms)) == 1);
    }

private:
    const int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

class TemporaryFolder {
public:
    TemporaryFolder() { CHECK(mkdtemp(path.data())); }
    ~TemporaryFolder() { std::filesystem::remove_all(path); }

    void write(const std::string& name, const std::string& content) const {
        std::ofstream(path + '/' + name) << content;
    }

    std::string path = std::filesystem::temp_directory_path() / "rmqcore-XXXXXX";
};
