// Plays the traces of a warp's work-items in step, as a card would have run them.
#pragma once

#include "warps_code.h"
#include "warps_requests.h"

#include <tuple>

namespace warps {

constexpr unsigned MOST_LANES = 64;
// How many accesses ahead one is looked for that continues another.
constexpr size_t LOOK_AHEAD = 64;
using Mask = uint64_t;

struct Access {
    size_t step;  // its instruction's index in the trace
    uint64_t address;
    uint32_t size;  // 0 once it is part of an earlier one
    uint16_t array;  // which name it goes by
    bool isLocal;
    bool isAligned;  // its array is the kernel's own, which the compiler may align as it likes
    Operation operation;
};

// What a work-item did between two barriers. `isCut` says that it was stopped short of the second.
struct Trace {
    std::vector<Site*> steps;
    std::vector<Access> accesses;
    bool isCut = false;
    size_t step = 0, access = 0;  // how far it has been played

    Site* next() const { return step < steps.size() ? steps[step] : nullptr; }
};

struct Branches {
    uint64_t count = 0, divergent = 0, idleLanes = 0;
};

// One instruction's accesses of one kind. Sorting by number keeps the output the same in every run.
struct Stream {
    const Site* site;
    uint16_t array;
    bool isLocal;
    Operation operation;
    uint32_t size;

    auto key() const { return std::tie(site->number, array, isLocal, operation, size); }
    bool operator<(const Stream& other) const { return key() < other.key(); }
};

// The sums of a launch.
struct Counts {
    uint64_t instructions = 0, activeLanes = 0;
    std::map<Stream, Requests> requests;
    std::map<size_t, std::pair<const Site*, Branches>> branches;
};

class Replay {
public:
    explicit Replay(Geometry geometry) : costs(geometry) {}

    // Leaves the traces empty.
    void play(Trace* first, unsigned count, Counts& sums)
    {
        traces = first;
        counts = &sums;
        present = 0;
        isOver = false;
        std::fill_n(&parted[0][0], MOST_LANES * MOST_LANES, nullptr);
        for (unsigned lane = 0; lane < count; lane++)
            present |= Mask{!traces[lane].steps.empty()} << lane;
        // After a barrier inside a function, that function returns before the traces end.
        while (const Mask left = unfinished(present))
            runFunction(left);
        std::fill_n(traces, count, Trace{});
    }

private:
    template <class Action> static void each(Mask mask, Action action)
    {
        for (; mask; mask &= mask - 1)
            action(unsigned(__builtin_ctzll(mask)));
    }

    // Where a cut trace ends, the others are dropped too: its lane would wrongly seem idle.
    Mask unfinished(Mask mask)
    {
        Mask left = 0;
        each(mask, [&](unsigned lane) {
            left |= Mask{traces[lane].next() != nullptr} << lane;
            isOver |= !traces[lane].next() && traces[lane].isCut;
        });
        return isOver ? 0 : left;
    }

    // Until these lanes have all returned, or reached a barrier.
    void runFunction(Mask waiting)
    {
        unsigned ranks[MOST_LANES] = {};
        while ((waiting = unfinished(waiting))) {
            unsigned leader = __builtin_ctzll(waiting);
            each(waiting, [&](unsigned lane) {
                if (ranks[lane] < ranks[leader])
                    leader = lane;
            });
            Mask active = 0;
            each(waiting, [&](unsigned lane) {
                const bool isThere = traces[lane].next() == traces[leader].next();
                active |= Mask{isThere && ranks[lane] == ranks[leader]} << lane;
            });
            const Site* last = runStraight(active);
            if (last->endsBlock && last->block->successors.empty()) {
                waiting &= ~active;
            } else if (!last->endsBlock) {
                runFunction(active);
            } else if ((active = unfinished(active))) {
                branch(last, active);
                each(active, [&](unsigned lane) {
                    const Block* to = traces[lane].next()->block;
                    ranks[lane] = to->rank > last->block->rank ? to->rank : to->rankAgain;
                });
            }
        }
    }

    // Up to the end of the block, a call, or the end of a trace. Returns the last that ran.
    const Site* runStraight(Mask active)
    {
        const unsigned leader = __builtin_ctzll(active);
        Site* const* steps = &traces[leader].steps[traces[leader].step];
        size_t most = ~size_t{0}, length = 0, instructions = 0;
        each(active, [&](unsigned lane) {
            most = std::min(most, traces[lane].steps.size() - traces[lane].step);
        });
        do {
            instructions += !steps[length]->isPhi;
            if (steps[length]->place && !steps[length]->endsBlock)
                while (request(steps[length], length, active)) {}
            length++;
        } while (length < most && !steps[length - 1]->endsBlock &&
                 steps[length]->block == steps[0]->block);
        each(active, [&](unsigned lane) { traces[lane].step += length; });
        counts->instructions += instructions;
        counts->activeLanes += instructions * __builtin_popcountll(active);
        each(present & ~active, [&](unsigned lane) {
            if (Branches* cause = parted[lane][leader])
                cause->idleLanes += instructions;
        });
        return steps[length - 1];
    }

    // A GPU's compiler unrolls loops, and joins accesses to adjacent local words into a wide one.
    // That is assumed wherever every lane goes through aligned words in the same way.
    void widen(size_t offset, Mask active, uint64_t width)
    {
        parts.clear();
        const size_t count = __builtin_popcountll(active);
        for (Mask left = active; left; left &= left - 1)
            if (!findParts(traces[__builtin_ctzll(left)], offset, width))
                return;
        const size_t perLane = parts.size() / count;
        const auto place = [&](size_t i) {
            const size_t distance = parts[i]->step - parts[i - i % perLane]->step;
            return std::pair(distance, parts[i]->address % width);
        };
        for (size_t i = 0; i < parts.size(); i++)
            if (parts[i]->size * perLane != width || place(i) != place(i % perLane))
                return;
        for (size_t i = 0; i < parts.size(); i++) {
            parts[i]->address -= parts[i]->address % width;
            parts[i]->size = i % perLane ? 0 : width;
        }
    }

    // Adds a lane's next access to `parts`, with those that fill its aligned `width`, and says if
    // they do. They may come in any order, since a compiler moves them.
    bool findParts(Trace& trace, size_t offset, uint64_t width)
    {
        Access* const first = trace.accesses.data() + trace.access;
        const size_t most = std::min(trace.accesses.size() - trace.access, LOOK_AHEAD);
        if (!most || first->step != trace.step + offset || !first->isAligned || !first->size ||
            first->size >= width)
            return false;
        parts.push_back(first);
        const auto bytes = [&](const Access* of) {
            return ((1u << of->size) - 1) << of->address % width;
        };
        const unsigned whole = (1u << width) - 1;
        unsigned filled = bytes(first);
        for (Access* next = first + 1; next < first + most && filled != whole; next++) {
            if (next->isLocal && next->array == first->array && next->operation != first->operation)
                return false;
            if (!next->isLocal || next->address / width != first->address / width ||
                next->size != first->size || filled & bytes(next) ||
                !trace.steps[next->step]->isPlain)
                continue;
            // One branch is the loop's own. After another, the compiler could not count on it.
            const auto steps = trace.steps.begin();
            const auto isBranch = [](const Site* site) { return site->endsBlock && site->place; };
            if (std::count_if(steps + parts.back()->step, steps + next->step, isBranch) > 1)
                return false;
            parts.push_back(next);
            filled |= bytes(next);
        }
        return filled == whole;
    }

    // Takes the lanes' next access by this instruction, if any. A copy makes more than one.
    bool request(const Site* site, size_t offset, Mask active)
    {
        if (site->isPlain)
            for (uint64_t width = WIDEST_ACCESS; width > BANK_BYTES; width /= 2)
                widen(offset, active, width);
        const Access* first = nullptr;
        lanes.clear();
        each(active, [&](unsigned lane) {
            Trace& trace = traces[lane];
            const Access* access = trace.accesses.data() + trace.access;
            if (trace.access == trace.accesses.size() || access->step != trace.step + offset)
                return;
            first = first ? first : access;
            if (access->size == first->size && access->operation == first->operation) {
                lanes.push_back({lane, access->address});
                trace.access++;
            }
        });
        if (!first || !first->size)
            return first;
        Requests& sums =
            counts->requests[{site, first->array, first->isLocal, first->operation, first->size}];
        sums.addStrides(lanes);
        const uint64_t width = pieceWidth(lanes, first->size);
        for (uint64_t done = 0; done < first->size; done += width) {
            sums.count++;
            if (first->isLocal)
                costs.addLocal(lanes, width, first->operation, sums);
            else
                costs.addGlobal(lanes, width, sums);
            for (Lane& lane : lanes)
                lane.address += width;
        }
        return true;
    }

    void branch(const Site* site, Mask active)
    {
        if (site->block->successors.size() < 2)
            return;
        const auto entry = counts->branches.try_emplace(site->number, site, Branches{}).first;
        Branches& sums = entry->second.second;
        const Site* usual = traces[__builtin_ctzll(active)].next();
        bool isSplit = false;
        each(active, [&](unsigned lane) { isSplit |= traces[lane].next() != usual; });
        sums.count++;
        sums.divergent += isSplit;
        each(isSplit ? active : 0, [&](unsigned one) {
            each(active, [&](unsigned other) {
                if (traces[one].next() != traces[other].next())
                    parted[one][other] = &sums;
            });
        });
    }

    Costs costs;
    Lanes lanes;
    std::vector<Access*> parts;
    Trace* traces = nullptr;
    Counts* counts = nullptr;
    Mask present = 0;
    bool isOver = false;
    // The branch at which two lanes last went different ways. It is charged if one waits.
    Branches* parted[MOST_LANES][MOST_LANES];
};

}  // namespace warps
