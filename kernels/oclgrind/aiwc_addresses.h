// What the AIWC plugin keeps of memory accesses: footprints, and parallel spatial locality.
#pragma once

#include "aiwc_histogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <vector>

namespace aiwc {

// A cell is a count of accesses, under two flags.
constexpr uint64_t READ = 1ull << 63, WRITTEN = 1ull << 62, COUNT = WRITTEN - 1;
// No level of the address entropy joins addresses of two pages.
constexpr unsigned PAGE_BITS = LEVELS - 1;

// The cells are as coarse as the accesses' alignment allows: one for each float of a float array.
class Page {
public:
    void add(unsigned offset, uint64_t cell)
    {
        if (offset & ((1u << shift) - 1))
            refine(__builtin_ctz(offset));
        uint64_t& mine = cells[offset >> shift];
        mine = (mine + (cell & COUNT)) | (cell & ~COUNT);
    }

    void add(const Page& other)
    {
        if (other.shift < shift)
            refine(other.shift);
        for (size_t i = 0; i < other.cells.size(); i++)
            add(i << other.shift, other.cells[i]);
    }

    unsigned shift = PAGE_BITS;
    std::vector<uint64_t> cells = {0};

private:
    void refine(unsigned finer)
    {
        std::vector<uint64_t> spread(1u << (PAGE_BITS - finer));
        for (size_t i = 0; i < cells.size(); i++)
            spread[i << (shift - finer)] = cells[i];
        cells.swap(spread);
        shift = finer;
    }
};

// How often each address was accessed. `owner` tells apart memories that use the same addresses.
class Footprint {
public:
    Footprint() = default;
    Footprint(const Footprint&) = delete;

    void access(uint64_t owner, uint64_t address, uint64_t flag)
    {
        const Place place{owner, address >> PAGE_BITS};
        auto& recent = recents[Hash()(place) % recents.size()];
        if (!recent.second || recent.first != place)
            recent = {place, &pages[place]};
        recent.second->add(address % (1u << PAGE_BITS), flag | 1);
    }

    // Leaves `other` empty.
    void absorb(Footprint& other)
    {
        pages.merge(other.pages);  // moves the pages that only `other` has
        for (const auto& [place, page] : other.pages)
            pages[place].add(page);
        other.pages = {};
        other.recents = {};
    }

    // For each number of bits dropped, how many addresses were accessed how often.
    std::string json() const
    {
        std::array<Histogram, LEVELS> levels;
        uint64_t read = 0, written = 0, counts[1u << PAGE_BITS];
        for (const auto& entry : pages) {
            const Page& page = entry.second;
            size_t size = page.cells.size();
            for (size_t i = 0; i < size; i++) {
                read += bool(page.cells[i] & READ);
                written += bool(page.cells[i] & WRITTEN);
                counts[i] = page.cells[i] & COUNT;
            }
            for (unsigned level = 0; level < LEVELS; level++) {
                if (level > page.shift) {
                    size /= 2;
                    for (size_t i = 0; i < size; i++)
                        counts[i] = counts[2 * i] + counts[2 * i + 1];
                }
                for (size_t i = 0; i < size; i++)
                    if (counts[i])
                        levels[level].add(counts[i]);
            }
        }
        Object object;
        object.add("read", read).add("written", written).raw("levels", jsonList(levels));
        return object.text();
    }

private:
    using Place = std::pair<uint64_t, uint64_t>;
    struct Hash {
        size_t operator()(const Place& place) const noexcept
        {
            // The buffer's number is in the high bits of an address.
            return place.second + (place.second >> 38) * 37 + place.first * 101;
        }
    };
    std::unordered_map<Place, Page, Hash> pages;
    std::array<std::pair<Place, Page*>, 256> recents = {};
};

// The entropy of the k-th accesses of a work-group's items, averaged over k and over the phases
// between barriers. The ones added to denominators are part of AIWC's definition.
class Locality {
public:
    void beginLaunch(size_t groupSize)
    {
        trails.assign(groupSize, {});
        weights.assign(groupSize + 1, 0);
        for (size_t count = 1; count <= groupSize; count++)
            weights[count] = count * std::log2(count);
        ofLaunch = {};
    }

    void access(size_t item, uint64_t address) { trails[item].push_back(address); }

    void endPhase()
    {
        active.clear();
        for (auto& trail : trails)
            if (!trail.empty())
                active.push_back(&trail);
        Values sums = {};
        size_t steps = 0;
        for (; !active.empty(); steps++) {
            gather(steps);
            addEntropies(sums);
        }
        for (unsigned level = 0; level < LEVELS; level++)
            ofGroup[level] += sums[level] / (steps + 1) * steps;
        groupSteps += steps;
    }

    void endGroup()
    {
        endPhase();
        for (unsigned level = 0; level < LEVELS; level++)
            ofLaunch[level] += ofGroup[level] / (groupSteps + 1) / std::log2(trails.size() + 1);
        ofGroup = {};
        groupSteps = 0;
    }

    // Means over work-groups, in units of 2^-52: a program's locale could put commas in floats.
    std::string json(size_t groups) const
    {
        std::array<uint64_t, LEVELS> means;
        for (unsigned level = 0; level < LEVELS; level++)
            means[level] = std::llround(std::ldexp(ofLaunch[level] / groups, 52));
        return jsonList(means);
    }

private:
    using Values = std::array<double, LEVELS>;

    void gather(size_t step)
    {
        addresses.clear();
        size_t kept = 0;
        for (auto* trail : active) {
            addresses.push_back((*trail)[step]);
            if (trail->size() > step + 1)
                active[kept++] = trail;
            else
                trail->clear();
        }
        active.resize(kept);
        if (!std::is_sorted(addresses.begin(), addresses.end()))
            std::sort(addresses.begin(), addresses.end());
    }

    // With p = c / (n + 1), the sum of -p log p is (n log(n + 1) - the sum of c log c) / (n + 1).
    void addEntropies(Values& sums) const
    {
        const size_t n = addresses.size();
        const double most = n * std::log2(n + 1);
        for (unsigned level = 0; level < LEVELS; level++) {
            double shared = 0;
            size_t first = 0;
            for (size_t i = 1; i < n; i++)
                if ((addresses[i] ^ addresses[i - 1]) >> level) {
                    shared += weights[i - first];
                    first = i;
                }
            sums[level] += (most - shared - weights[n - first]) / (n + 1);
        }
    }

    std::vector<std::vector<uint64_t>> trails;  // each item's accesses in this phase
    std::vector<std::vector<uint64_t>*> active;
    std::vector<uint64_t> addresses;
    std::vector<double> weights;  // c log c
    Values ofGroup = {}, ofLaunch = {};
    size_t groupSteps = 0;
};

}  // namespace aiwc
