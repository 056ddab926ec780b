// What one access by a warp costs: sectors of global memory, or passes through the banks of local.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace warps {

constexpr uint64_t BANK_BYTES = 4, WIDEST_ACCESS = 16;
// A gather has as many strides as accesses. A stride that is usual is among the first that are met.
constexpr size_t MOST_STRIDES = 256;

struct Geometry {
    unsigned warp, sector, line, banks;
};

enum class Operation { Load, Store, Atomic };

struct Lane {
    unsigned number;
    uint64_t address;
};
using Lanes = std::vector<Lane>;  // the active ones, in order

// The sums for one instruction. `cost` and `ideal` count sectors, or else wavefronts.
struct Requests {
    uint64_t count = 0, cost = 0, ideal = 0, lines = 0, neighbours = 0;
    std::unordered_map<int64_t, uint64_t> strides;

    void addStrides(const Lanes& lanes)
    {
        for (size_t i = 1; i < lanes.size(); i++) {
            const int64_t stride = lanes[i].address - lanes[i - 1].address;
            if (strides.size() < MOST_STRIDES || strides.count(stride))
                strides[stride]++;
        }
        neighbours += lanes.size() - 1;
    }
};

// A card moves 1, 2, 4, 8 or 16 aligned bytes for a lane. Anything else takes several requests.
inline uint64_t pieceWidth(const Lanes& lanes, uint64_t size)
{
    uint64_t bits = size | WIDEST_ACCESS;
    for (const Lane& lane : lanes)
        bits |= lane.address;
    return bits & -bits;
}

class Costs {
public:
    explicit Costs(Geometry geometry) : geometry(geometry) {}

    // At best the lanes' bytes are adjacent. Lanes that share bytes can beat that, and waste none.
    void addGlobal(const Lanes& lanes, uint64_t width, Requests& sums)
    {
        const uint64_t sectors = distinct(lanes, geometry.sector);
        sums.cost += sectors;
        sums.ideal += std::min(sectors, (lanes.size() * width - 1) / geometry.sector + 1);
        sums.lines += distinct(lanes, geometry.line);
    }

    // The banks serve as many lanes at once as fill them: half a warp of 64-bit accesses, and a
    // quarter of 128-bit ones. Only lanes that are served together can conflict.
    void addLocal(const Lanes& lanes, uint64_t width, Operation operation, Requests& sums)
    {
        const uint64_t unit = std::max(width, BANK_BYTES);
        const unsigned columns = geometry.banks * BANK_BYTES / unit;
        const bool isHalved = unit > BANK_BYTES && operation == Operation::Load &&
                              (areInPairs(lanes, 1) || areInPairs(lanes, 2));
        const unsigned together = columns << isHalved;
        for (auto lane = lanes.begin(); lane != lanes.end();) {
            units.clear();
            const unsigned part = lane->number / together;
            for (; lane != lanes.end() && lane->number / together == part; ++lane)
                units.push_back(lane->address / unit);
            addPasses(columns, operation == Operation::Atomic, sums);
        }
        // As ncu has it: the passes that these lanes would need if they were side by side.
        if (operation != Operation::Atomic)
            sums.ideal += (lanes.size() - 1) / together + 1;
    }

private:
    uint64_t distinct(const Lanes& lanes, uint64_t bytes)
    {
        units.clear();
        for (const Lane& lane : lanes)
            units.push_back(lane.address / bytes);
        std::sort(units.begin(), units.end());
        return std::unique(units.begin(), units.end()) - units.begin();
    }

    // Whether every lane reads what its partner does, if that is active.
    static bool areInPairs(const Lanes& lanes, unsigned distance)
    {
        for (size_t i = 0; i < lanes.size(); i++)
            for (size_t j = i + 1; j < lanes.size() && j <= i + distance; j++)
                if ((lanes[i].number ^ lanes[j].number) == distance &&
                    lanes[i].address != lanes[j].address)
                    return false;
        return true;
    }

    // Lanes at one word share a pass. Atomics there take turns, but no layout would mend that, so
    // those turns are in the ideal too.
    void addPasses(unsigned columns, bool isAtomic, Requests& sums)
    {
        std::sort(units.begin(), units.end());
        depths.assign(columns, 0);
        uint64_t turns = 0, mostTurns = 1;
        for (size_t i = 0; i < units.size(); i++) {
            turns = i && units[i] == units[i - 1] ? turns + 1 : 1;
            depths[units[i] % columns] += isAtomic || turns == 1;
            mostTurns = std::max(mostTurns, turns);
        }
        sums.cost += *std::max_element(depths.begin(), depths.end());
        sums.ideal += isAtomic ? mostTurns : 0;
    }

    const Geometry geometry;
    std::vector<uint64_t> units, depths;
};

}  // namespace warps
