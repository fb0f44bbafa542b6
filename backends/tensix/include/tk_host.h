// For the host: what the generated descriptor functions share. Written for tt-metal 0.81.

// Not `#pragma once`, since each kernel's folder has its own copy.
#ifndef TK_HOST_H
#define TK_HOST_H

#include <bit>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <tt-metalium/buffer.hpp>
#include <tt-metalium/device.hpp>
#include <tt-metalium/program_descriptors.hpp>
#include <tt-metalium/tensor_accessor_args.hpp>
#include <vector>

namespace tk::host {

using namespace tt::tt_metal;
using Words = std::vector<uint32_t>;

inline void require(bool condition, const std::string& message) {
    if (!condition) throw std::invalid_argument(message);
}

// What a descriptor needs to know of a tensor on the device. A ttnn::Tensor converts to it.
struct TensorView {
    const Buffer* buffer;
    Words shape;
    tt::DataFormat format;
    bool is_tiled;

    template <typename Tensor>
    TensorView(const Tensor& tensor) :
        buffer(tensor.buffer()),
        shape(tensor.logical_shape().cbegin(), tensor.logical_shape().cend()),
        format(datatype_to_dataformat_converter(tensor.dtype())),
        is_tiled(tensor.layout() == decltype(tensor.layout())::TILE) {}

    void check(tt::DataFormat wanted_format, uint32_t tile_bytes, const Words& wanted_shape, const char* name) const {
        const bool fits = buffer && is_tiled && format == wanted_format && shape == wanted_shape;
        require(fits && buffer->page_size() == tile_bytes, std::string("expected ") + name + ", in tiles on the device");
    }

    void check_rows(tt::DataFormat wanted_format, const Words& wanted_shape, const char* name) const {
        const bool fits = buffer && !is_tiled && format == wanted_format && shape == wanted_shape;
        require(
            fits && buffer->buffer_layout() == TensorMemoryLayout::INTERLEAVED,
            std::string("expected ") + name + ", row-major and interleaved on the device");
    }
};

inline uint32_t f32_bits(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }

inline uint32_t i32_bits(double value) { return static_cast<int32_t>(value); }

// One program on a rectangle of cores that starts at (0, 0).
class ProgramBuilder {
public:
    // `revision` stands for the text of the kernels, which tt-metal's caches know only by their paths.
    ProgramBuilder(const IDevice& device, CoreCoord grid, std::string folder, std::string revision) :
        folder(std::move(folder)),
        revision(std::move(revision)),
        cores(CoreRange({0, 0}, {grid.x - 1, grid.y - 1})) {
        const CoreCoord available = device.compute_with_storage_grid_size();
        require(grid.x <= available.x && grid.y <= available.y, "the kernel needs more cores than the device has");
        for (size_t x = 0; x < grid.x; ++x) noc_tables.push_back(device.worker_core_from_logical_core({x, 0}).x);
        for (size_t y = 0; y < grid.y; ++y) noc_tables.push_back(device.worker_core_from_logical_core({0, y}).y);
    }

    void buffer(uint8_t number, tt::DataFormat format, uint32_t tile_bytes, uint32_t tiles) {
        CBDescriptor& added = descriptor.cbs.emplace_back();
        added.total_size = tiles * tile_bytes;
        added.core_ranges = cores;
        added.format_descriptors.push_back({.buffer_index = number, .data_format = format, .page_size = tile_bytes});
    }

    void semaphore(uint32_t number) {
        SemaphoreDescriptor& added = descriptor.semaphores.emplace_back();
        added.id = number;
        added.core_ranges = cores;
    }

    // The arguments that follow belong to this kernel.
    void kernel(const char* file, KernelDescriptor::ConfigDescriptor config) {
        KernelDescriptor& added = descriptor.kernels.emplace_back();
        added.kernel_source = folder + "/" + file;
        added.core_ranges = cores;
        added.defines = {{"TKC_REVISION", revision}};
        added.config = std::move(config);
    }

    void pass(uint32_t word) { descriptor.kernels.back().common_runtime_args.push_back(word); }

    void pass_tensor(const TensorView& tensor) {
        TensorAccessorArgs(*tensor.buffer).append_to(descriptor.kernels.back().compile_time_args);
        pass(tensor.buffer->address());
    }

    void pass_noc_tables() {
        for (uint32_t coordinate : noc_tables) pass(coordinate);
    }

    ProgramDescriptor descriptor;

private:
    std::string folder, revision;
    CoreRangeSet cores;
    Words noc_tables;
};

// The `direct` buffers are unpacked straight to DST.
inline ComputeConfigDescriptor compute_config(MathFidelity fidelity, bool fp32_dst, const Words& direct) {
    constexpr size_t MOST_BUFFERS = 64;
    ComputeConfigDescriptor config;
    config.math_fidelity = fidelity;
    config.fp32_dest_acc_en = fp32_dst;
    config.unpack_to_dest_mode.assign(MOST_BUFFERS, UnpackToDestMode::Default);
    for (uint32_t number : direct) config.unpack_to_dest_mode[number] = UnpackToDestMode::UnpackToDestFp32;
    return config;
}

}  // namespace tk::host

#endif
