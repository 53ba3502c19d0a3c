#include "core/inject.hpp"

#include <fnmatch.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <map>
#include <mutex>

#include "core/settings.hpp"

namespace fake {
namespace {

constexpr Card kAnyCard = -2;
constexpr int kAnySolution = -2;

struct Rule {
    Fault fault;
    std::string function, kernel = "*";
    Card card = kAnyCard, peer = kAnyCard;
    double min_bytes = 0, max_bytes = INFINITY, nth = 1, count = INFINITY;
    int solution = kAnySolution;
    bool disarmed = false;
    std::string once;  // a file whose existence says that the rule has fired
    std::map<Card, size_t> calls_seen;

    bool matches(const CallFacts& facts) const {
        return fnmatch(function.c_str(), current_call(), 0) == 0 && fnmatch(kernel.c_str(), facts.kernel, 0) == 0 &&
               (card == kAnyCard || card == chosen_card()) && (peer == kAnyCard || peer == facts.peer) &&
               (solution == kAnySolution || solution == facts.solution) && facts.bytes >= min_bytes &&
               facts.bytes <= max_bytes;
    }
};

Effect effect_named(const std::string& name) {
    if (name == "error") return Effect::Error;
    if (name == "hang") return Effect::Hang;
    if (name == "kill") return Effect::Kill;
    if (name == "stream-error") return Effect::StreamError;
    if (name == "stream-hang") return Effect::StreamHang;
    if (name == "async-error") return Effect::AsyncError;
    if (name == "corrupt") return Effect::Corrupt;
    if (name == "flip") return Effect::Flip;
    if (name == "skip") return Effect::Skip;
    bad_setting("unknown kind of fault '" + name + "'");
}

bool environment_has(const Assignment& variable) {
    const char* value = getenv(variable.key.c_str());
    return value && variable.value == value;
}

void apply_option(Rule& rule, const Assignment& option) {
    const auto& [key, value] = option;
    if (key == "card") rule.card = number(value);
    else if (key == "peer") rule.peer = number(value);
    else if (key == "min-bytes") rule.min_bytes = number(value);
    else if (key == "max-bytes") rule.max_bytes = number(value);
    else if (key == "kernel") rule.kernel = value;
    else if (key == "solution") rule.solution = number(value);
    else if (key == "nth") rule.nth = number(value);
    else if (key == "count") rule.count = number(value);
    else if (key == "status") rule.fault.status = number(value);
    else if (key == "byte") rule.fault.byte = number(value);
    else if (key == "once") rule.once = value;
    else if (key == "unless") rule.disarmed |= environment_has(assignment(value));
    else bad_setting("unknown option '" + key + "' of a fault");
}

std::vector<Rule>* read_rules() {
    auto* armed = new std::vector<Rule>;
    for (const std::string& text : split(setting("INJECT"), ';')) {
        const std::vector<std::string> parts = split(text, ':');
        if (parts.size() < 2) bad_setting("'" + text + "' is not KIND:FUNCTION");
        Rule rule;
        rule.fault.effect = effect_named(parts[0]);
        rule.function = parts[1];
        for (size_t part = 2; part < parts.size(); part++) apply_option(rule, assignment(parts[part]));
        if (!rule.disarmed) armed->push_back(rule);
    }
    return armed;
}

std::vector<Rule>& rules() {
    static std::vector<Rule>* const instance = read_rules();
    return *instance;
}

Fault due_fault(const CallFacts& facts) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    Fault due;
    for (Rule& rule : rules()) {
        if (!rule.matches(facts)) continue;
        const size_t call = ++rule.calls_seen[chosen_card()];
        const bool is_due = due.effect == Effect::None && call >= rule.nth && call < rule.nth + rule.count;
        if (is_due && (rule.once.empty() || mknod(rule.once.c_str(), S_IFREG | 0666, 0) == 0)) due = rule.fault;
    }
    return due;
}

}  // namespace

Fault inject(const CallFacts& facts) {
    const Fault fault = due_fault(facts);
    if (fault.effect == Effect::Error) throw Failure{fault.status};
    if (fault.effect == Effect::Hang) hang();
    if (fault.effect == Effect::Kill) raise(SIGKILL);
    return fault;
}

int plain_call(const char* call, const Statuses& statuses, const std::function<void()>& body) {
    return guarded(call, statuses, [&] {
        inject();
        body();
    });
}

bool hang_is_planned() {
    for (const Rule& rule : rules())
        for (const Effect effect : {Effect::Hang, Effect::StreamHang, Effect::Kill})
            if (rule.fault.effect == effect) return true;
    return false;
}

void hang() {
    for (;;) pause();
}

}  // namespace fake
