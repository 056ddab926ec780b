// A branch predictor: two-bit counters, chosen by the branch and by the outcomes of the latest
// branches. After a history that a branch has not met before, its usual target is guessed.
//
// Branches never share counters, so nothing depends on where the code lies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace simulated {

constexpr unsigned HISTORY_BITS = 16;

// With two targets this is the usual saturating counter; a switch has more.
struct Guess {
    uint16_t target = 0;  // counted from 1; 0 until it is trained
    bool is_firm = false;

    void learn(uint16_t taken) {
        const bool was_right = taken == target;
        if (!is_firm) target = taken;
        is_firm = was_right;
    }
};

struct Branch {
    std::vector<const void *> targets;  // in the order first taken
    Guess usual;
    std::unordered_map<uint32_t, Guess> by_history;

    uint16_t number(const void *target) {
        const size_t index = std::find(targets.begin(), targets.end(), target) - targets.begin();
        if (index == targets.size()) targets.push_back(target);
        return index + 1;
    }
};

class Predictor {
public:
    // Whether the guess was wrong, as it always is the first time.
    bool mispredicts(Branch &branch, const void *target) {
        const uint16_t taken = branch.number(target);
        Guess &guess = branch.by_history[history_];
        const bool is_wrong = (guess.target ? guess : branch.usual).target != taken;
        guess.learn(taken);
        branch.usual.learn(taken);
        unsigned bits = 1;  // or as many as tell a switch's targets apart
        while (branch.targets.size() > 1u << bits) bits++;
        history_ = (history_ << bits | (taken - 1)) & ((1 << HISTORY_BITS) - 1);
        return is_wrong;
    }

private:
    uint32_t history_ = 0;
};

}  // namespace simulated
