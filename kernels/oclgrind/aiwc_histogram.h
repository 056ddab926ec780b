// Histograms, and the little JSON that the AIWC plugin writes.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace aiwc {

// How many low bits of an address can be dropped: 0 to 10.
constexpr unsigned LEVELS = 11;

// Values come in runs, so the latest bin is kept at hand.
class Histogram {
public:
    Histogram() = default;
    Histogram(const Histogram&) = delete;

    void add(uint64_t value, uint64_t times = 1)
    {
        if (!latest || value != latestValue) {
            latest = &bins[value];
            latestValue = value;
        }
        *latest += times;
    }

    std::map<uint64_t, uint64_t> bins;

private:
    uint64_t* latest = nullptr;
    uint64_t latestValue = 0;
};

// Every text here is a C identifier, so nothing needs escaping.
inline std::string json(const std::string& text) { return '"' + text + '"'; }
inline std::string json(uint64_t number) { return std::to_string(number); }

inline void append(std::string& members, const std::string& member)
{
    members += members.empty() ? "" : ",";
    members += member;
}

// [[value, count], ...]
template <class Key> std::string json(const std::map<Key, uint64_t>& counts)
{
    std::string pairs;
    for (const auto& [key, count] : counts)
        append(pairs, "[" + json(key) + "," + json(count) + "]");
    return "[" + pairs + "]";
}

inline std::string json(const Histogram& histogram) { return json(histogram.bins); }

template <class Items> std::string jsonList(const Items& items)
{
    std::string members;
    for (const auto& item : items)
        append(members, json(item));
    return "[" + members + "]";
}

class Object {
public:
    Object& raw(const char* name, const std::string& text)
    {
        append(members, json(name) + ":" + text);
        return *this;
    }
    template <class Value> Object& add(const char* name, const Value& value)
    {
        return raw(name, json(value));
    }
    std::string text() const { return "{" + members + "}"; }

private:
    std::string members;
};

}  // namespace aiwc
