// A core's data caches and TLB: set-associative, least recently used, with no prefetching.
//
// Every level learns of every access, so a line that is busy in L1 does not age in L2. A level is
// only asked, and can only miss, when the level above has missed.
//
// One pass gives the counts for warm caches too. Under LRU, a solve leaves the same contents
// whatever it started with, and what it started with decides only the accesses that here fill an
// empty way. Those are kept, and played again at the end on what the solve has left.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace simulated {

constexpr unsigned LEVELS = 3, TLB = LEVELS;

// One bit for each level, and one for the TLB.
using Mask = uint8_t;

struct Misses {
    std::array<uint64_t, LEVELS + 1> at{};

    void count(Mask absent) {
        for (unsigned level = 0; level < LEVELS && (absent >> level & 1); level++) at[level]++;
        at[TLB] += absent >> TLB & 1;
    }
};

struct Traffic {
    uint64_t requests = 0;
    Misses cold, warm;
};

class Cache {
public:
    enum Outcome { HIT, FILLED, EVICTED };

    Cache(uint64_t block, uint64_t blocks, uint64_t ways)
        : block_(block), ways_(ways), sets_(blocks / ways), tags_(blocks, EMPTY) {}

    Outcome touch(uint64_t address) {
        const uint64_t tag = address / block_;
        uint64_t *const newest = &tags_[tag % sets_ * ways_], *const oldest = newest + ways_ - 1;
        uint64_t *way = newest;
        while (way != oldest && *way != tag && *way != EMPTY) way++;
        const Outcome outcome = *way == tag ? HIT : *way == EMPTY ? FILLED : EVICTED;
        std::copy_backward(newest, way, way + 1);
        *newest = tag;
        return outcome;
    }

private:
    static constexpr uint64_t EMPTY = ~uint64_t{0};
    uint64_t block_, ways_, sets_;
    std::vector<uint64_t> tags_;  // each set's, from the newest to the oldest
};

class Hierarchy {
public:
    explicit Hierarchy(uint64_t line) : line_(line) {}

    void add(unsigned place, Cache cache) {
        parts_.push_back({Mask(1 << place), std::move(cache)});
    }

    // One request for each line that the bytes lie in. `traffic` must last until `settle`.
    void access(uint64_t address, uint64_t size, Traffic &traffic) {
        for (uint64_t start = address / line_ * line_; start < address + size; start += line_) {
            request(start, traffic);
        }
    }

    // Completes the warm counts. Nothing may be accessed afterwards.
    void settle() {
        for (Opening opening : openings_) {
            for (Part &part : parts_) {
                if (!(opening.filled & part.bit)) continue;
                if (part.cache.touch(opening.address) == Cache::HIT) opening.absent &= ~part.bit;
            }
            opening.traffic->warm.count(opening.absent);
        }
        openings_.clear();
    }

private:
    struct Part {
        Mask bit;
        Cache cache;
    };
    struct Opening {
        uint64_t address;
        Traffic *traffic;
        Mask absent, filled;
    };

    void request(uint64_t address, Traffic &traffic) {
        Mask absent = 0, filled = 0;
        for (Part &part : parts_) {
            const Cache::Outcome outcome = part.cache.touch(address);
            if (outcome != Cache::HIT) absent |= part.bit;
            if (outcome == Cache::FILLED) filled |= part.bit;
        }
        traffic.requests++;
        traffic.cold.count(absent);
        if (filled) {
            openings_.push_back({address, &traffic, absent, filled});
        } else {
            traffic.warm.count(absent);
        }
    }

    uint64_t line_;
    std::vector<Part> parts_;
    std::vector<Opening> openings_;  // at most one for each way
};

}  // namespace simulated
