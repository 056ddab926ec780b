// Counts copies between the host and the device. Oclgrind reports copies within the device, fills
// and the values of a program's constants in the same way, so those are taken out again.
#pragma once

#include "aiwc_code.h"

namespace aiwc {

class Transfers {
public:
    void load(const oclgrind::Memory* memory, size_t address, size_t size)
    {
        downloads++;
        latest = {};
        loaded = memory->isAddressValid(address, size) ? memory->getPointer(address) : nullptr;
    }

    void store(const oclgrind::Memory* memory, size_t address, size_t size, const void* data)
    {
        uint64_t& count = uploads[memory->extractBuffer(address)];
        // A fill stores one pattern again and again.
        const bool repeats = data == latest.data && size == latest.size && address == latest.end;
        if (data == loaded)
            downloads--;
        else if (!repeats)
            count++;
        else if (!latest.repeats)
            count--;
        latest = {data, size, address + size, repeats};
        loaded = nullptr;
    }

    void upload(const oclgrind::Memory* memory, size_t address)
    {
        uploads[memory->extractBuffer(address)]++;
    }

    void download() { downloads++; }

    void forgetConstants(const oclgrind::Memory* memory, const oclgrind::Program* program)
    {
        for (const auto& variable : variablesOf(program))
            uploads.erase(memory->extractBuffer(variable.second.getPointer()));
    }

    // Those since the last call.
    void take(Object& object)
    {
        uint64_t total = 0;
        for (const auto& entry : uploads)
            total += entry.second;
        object.add("uploads", total).add("downloads", downloads);
        *this = {};
    }

private:
    struct Store {
        const void* data = nullptr;
        size_t size = 0, end = 0;
        bool repeats = false;
    } latest;
    const void* loaded = nullptr;
    std::map<size_t, uint64_t> uploads;  // by buffer
    uint64_t downloads = 0;
};

}  // namespace aiwc
