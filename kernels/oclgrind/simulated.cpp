// Feeds a solve's accesses and branches to models of one CPU core, which runs the work-items one
// after another. GPUBENCH_GEOMETRY holds "line page entries ways", then "bytes ways" by level.
//
// It emits a line for each kernel: the name, whether Oclgrind may have run it wrongly,
// instructions, branches, mispredictions, requests, and then the misses of L1, L2, L3 and the TLB,
// first from cold and then from warm.
#include "watcher.h"

#include "simulated_branches.h"
#include "simulated_caches.h"

namespace simulated {

using namespace oclgrind;

// Arrays lie end to end, each from the start of a line, in the order of their first use. Global
// ones go up from the origin and local ones down, so whatever fits a cache has no conflicts in it.
class Layout {
public:
    explicit Layout(uint64_t line) : line_(line) {}

    uint64_t place(const Memory *memory, size_t address) {
        const bool is_local = memory->getAddressSpace() == AddrSpaceLocal;
        uint64_t &start = startOf(is_local ? locals_ : globals_, memory->extractBuffer(address));
        if (!start) {
            const uint64_t size = (memory->getBuffer(address)->size + line_ - 1) / line_ * line_;
            start = is_local ? (bottom_ -= size) : (top_ += size) - size;
        }
        return start + memory->extractOffset(address);
    }

    // Oclgrind gives a released buffer's number to the next.
    void forgetGlobal(size_t buffer) { startOf(globals_, buffer) = 0; }

    // Every work-group of every launch uses the same memory, as a thread of a CPU's driver does.
    void forgetLocals() {
        locals_.clear();
        bottom_ = ORIGIN;
    }

private:
    static uint64_t &startOf(std::vector<uint64_t> &starts, size_t buffer) {
        if (buffer >= starts.size()) starts.resize(buffer + 1);
        return starts[buffer];
    }

    static constexpr uint64_t ORIGIN = uint64_t{1} << 40;
    uint64_t line_, top_ = ORIGIN, bottom_ = ORIGIN;
    std::vector<uint64_t> globals_, locals_;
};

struct Counts {
    uint64_t instructions = 0, branches = 0, mispredictions = 0;
    Traffic traffic;
    bool is_astray = false;
};

struct Geometry {
    uint64_t line = 0, page = 0, entries = 0, ways = 0;
    std::vector<std::pair<uint64_t, uint64_t>> levels;

    Geometry() {
        std::istringstream numbers(getenv("GPUBENCH_GEOMETRY"));
        numbers >> line >> page >> entries >> ways;
        for (uint64_t bytes, its_ways; numbers >> bytes >> its_ways;) {
            levels.emplace_back(bytes, its_ways);
        }
    }
};

class Core final : public gpubench::Watcher {
public:
    explicit Core(const Context *context, const Geometry &geometry = {})
        : Watcher(context, "simulated"), layout_(geometry.line), caches_(geometry.line) {
        unsigned level = 0;
        for (const auto &[bytes, ways] : geometry.levels) {
            caches_.add(level++, Cache(geometry.line, bytes / geometry.line, ways));
        }
        caches_.add(TLB, Cache(geometry.page, geometry.entries, geometry.ways));
    }

    void instructionExecuted(const WorkItem *, const llvm::Instruction *instruction,
                             const TypedValue &result) override {
        counts_->instructions++;
        if (undecided_) {  // a branch's target is the instruction that comes next
            counts_->branches++;
            counts_->mispredictions += predictor_.mispredicts(*undecided_, instruction);
        }
        undecided_ = result.size ? nullptr : branchAt(instruction);
    }

    void memoryLoad(const Memory *memory, const WorkItem *, size_t address, size_t size) override {
        access(memory, address, size);
    }
    void memoryLoad(const Memory *memory, const WorkGroup *, size_t address, size_t size) override {
        access(memory, address, size);
    }
    void memoryStore(const Memory *memory, const WorkItem *, size_t address, size_t size,
                     const uint8_t *) override {
        access(memory, address, size);
    }
    void memoryStore(const Memory *memory, const WorkGroup *, size_t address, size_t size,
                     const uint8_t *) override {
        access(memory, address, size);
    }
    // Every atomic operation loads, and its store is part of the same request.
    void memoryAtomicLoad(const Memory *memory, const WorkItem *, AtomicOp, size_t address,
                          size_t size) override {
        access(memory, address, size);
    }

    void memoryDeallocated(const Memory *memory, size_t address) override {
        if (memory->getAddressSpace() == AddrSpaceGlobal) {
            layout_.forgetGlobal(memory->extractBuffer(address));
        }
    }

private:
    void launchBegin(const KernelInvocation *launch) override {
        kernel_ = launch->getKernel()->getName();
        counts_ = &kernels_[kernel_];
        layout_.forgetLocals();
        known_.clear();  // another program may now lie where the last one did
        undecided_ = nullptr;
    }

    void access(const Memory *memory, size_t address, size_t size) {
        if (memory->getAddressSpace() == AddrSpacePrivate || !size) return;
        if (!memory->isAddressValid(address, size)) return;
        caches_.access(layout_.place(memory, address), size, counts_->traffic);
    }

    Branch *branchAt(const llvm::Instruction *instruction) {
        const auto [known, is_new] = known_.try_emplace(instruction, nullptr);
        if (is_new) {
            std::ostringstream printed;
            dumpInstruction(printed, instruction);
            const std::string text = printed.str();
            if (text.rfind("  br i1 ", 0) == 0 || text.rfind("  switch ", 0) == 0) {
                known->second = &branches_[kernel_ + text];
            }
            // The optimiser narrows `switch (i % 4)` to two bits, but Oclgrind compares bytes.
            unsigned bits = 0;
            sscanf(text.c_str(), " switch i%u", &bits);
            counts_->is_astray |= bits % 8 != 0;
        }
        return known->second;
    }

    void finish() override {
        caches_.settle();
        for (const auto &[kernel, counts] : kernels_) {
            std::ostringstream line;
            line << kernel << ' ' << counts.is_astray << ' ' << counts.instructions << ' '
                 << counts.branches << ' ' << counts.mispredictions << ' '
                 << counts.traffic.requests;
            for (const Misses &misses : {counts.traffic.cold, counts.traffic.warm}) {
                for (uint64_t count : misses.at) line << ' ' << count;
            }
            emit(line.str());
        }
    }

    Layout layout_;
    Hierarchy caches_;
    Predictor predictor_;
    std::string kernel_;
    std::map<std::string, Counts> kernels_;
    std::map<std::string, Branch> branches_;
    std::unordered_map<const llvm::Instruction *, Branch *> known_;
    Counts *counts_ = nullptr;
    Branch *undecided_ = nullptr;
};

}  // namespace simulated

GPUBENCH_PLUGIN(simulated::Core)
