// For the host: what the generated descriptor functions share. Written for tt-metal 0.81.

// Not `#pragma once`, since each kernel's folder has its own copy.
#ifndef TK_HOST_H
#define TK_HOST_H

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <stdexcept>
#include <string>
#include <tt-metalium/allocator.hpp>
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

// The value of a scalar that has no default, until the caller gives one.
constexpr double MISSING = std::numeric_limits<double>::quiet_NaN();

// What a descriptor needs to know of a tensor on the device. A ttnn::Tensor converts to it.
struct TensorView {
    const Buffer* buffer = nullptr;
    Words shape, padded_shape;
    tt::DataFormat format{};
    bool is_tiled = false, is_transposed = false;

    // For a temporary that is not allocated just now.
    TensorView() = default;

    template <typename Tensor>
    TensorView(const Tensor& tensor) :
        buffer(tensor.buffer()),
        shape(tensor.logical_shape().cbegin(), tensor.logical_shape().cend()),
        padded_shape(tensor.padded_shape().cbegin(), tensor.padded_shape().cend()),
        format(datatype_to_dataformat_converter(tensor.dtype())),
        is_tiled(tensor.layout() == decltype(tensor.layout())::TILE),
        is_transposed(
            tensor.tensor_spec().tile().get_transpose_of_faces() ||
            tensor.tensor_spec().tile().get_transpose_within_face()) {}

    // Whether it is in tiles of 32x32 that are not transposed, and padded to the last of them and no further.
    bool has_tiles(tt::DataFormat wanted, uint32_t tile_bytes, const Words& sizes, BufferType place) const {
        return has(wanted, sizes, place) && is_tiled && !is_transposed && buffer->page_size() == tile_bytes &&
               volume(padded_shape, 1) == volume(shape, 32);
    }

    // Whether it is row-major, interleaved and not padded.
    bool has_rows(tt::DataFormat wanted, const Words& sizes, BufferType place) const {
        return has(wanted, sizes, place) && !is_tiled && buffer->buffer_layout() == TensorMemoryLayout::INTERLEAVED &&
               volume(padded_shape, 1) == volume(shape, 1);
    }

    // Whether it is in `count` shards of so many tiles, dealt row by row to rows of `width` cores from (0, 0).
    bool has_shards(uint32_t rows, uint32_t cols, size_t count, size_t width) const {
        if (buffer->buffer_layout() == TensorMemoryLayout::INTERLEAVED) return false;
        const ShardSpecBuffer shards = buffer->shard_spec();
        const bool by_rows = shards.orientation() == ShardOrientation::ROW_MAJOR;
        const std::vector<CoreCoord> cores = corerange_to_cores(shards.grid(), std::nullopt, by_rows);
        if (shards.shape()[0] != 32 * rows || shards.shape()[1] != 32 * cols || cores.size() < count) return false;
        for (size_t n = 0; n < count; ++n) {
            if (cores[n].x != n % width || cores[n].y != n / width) return false;
        }
        const size_t across = (shape.back() + 32 * cols - 1) / (32 * cols);
        return buffer->buffer_layout() != TensorMemoryLayout::BLOCK_SHARDED || across == width;
    }

    bool overlaps(const TensorView& other) const {
        return buffer->buffer_type() == other.buffer->buffer_type() && buffer->address() < other.end() &&
               other.buffer->address() < end();
    }

private:
    uint64_t end() const { return buffer->address() + buffer->aligned_size_per_bank(); }

    bool has(tt::DataFormat wanted, const Words& sizes, BufferType place) const {
        return buffer && buffer->buffer_type() == place && format == wanted && shape == sizes;
    }

    // With the rows and the columns rounded up to a multiple of `side`.
    static uint64_t volume(Words sizes, uint64_t side) {
        sizes.insert(sizes.begin(), 2, 1);
        uint64_t elements = 1;
        for (size_t n = 0; n < sizes.size(); ++n) {
            elements *= n + 2 < sizes.size() ? sizes[n] : (sizes[n] + side - 1) / side * side;
        }
        return elements;
    }
};

inline void require_apart(const std::vector<TensorView>& written, std::vector<TensorView> others) {
    for (const TensorView& tensor : written) {
        for (const TensorView& other : others) require(!tensor.overlaps(other), "a tensor that is written overlaps another");
        others.push_back(tensor);
    }
}

inline uint32_t f32_bits(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }

inline uint32_t i32_bits(double value) { return static_cast<int32_t>(value); }

// How far matrix products are slowed, for cards that their sudden draw of power hangs. As in ttnn's own matmuls, the
// user sets the level, and a Wormhole needs none on up to 48 cores.
inline char throttle_level(const IDevice& device, size_t cores) {
    const char* level = std::getenv("TT_MM_THROTTLE_PERF");
    if (!level) return '0';
    require(level[0] >= '0' && level[0] <= '5' && !level[1], "TT_MM_THROTTLE_PERF must be a level from 0 to 5");
    return device.arch() == tt::ARCH::WORMHOLE_B0 && cores <= 48 ? '0' : level[0];
}

// One program on a rectangle of cores that starts at (0, 0).
class ProgramBuilder {
public:
    // `revision` stands for the text of the kernels, which tt-metal's caches know only by their paths.
    ProgramBuilder(const IDevice& device, CoreCoord grid, std::string folder, std::string revision) :
        device(device),
        throttle(throttle_level(device, grid.x * grid.y)),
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

    // One that lies on each core's shard of a tensor.
    void buffer(uint8_t number, tt::DataFormat format, uint32_t tile_bytes, uint32_t tiles, const TensorView& tensor) {
        buffer(number, format, tile_bytes, tiles);
        descriptor.cbs.back().buffer = const_cast<Buffer*>(tensor.buffer);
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
        if (std::holds_alternative<ComputeConfigDescriptor>(config) && throttle != '0') {
            added.defines.emplace_back("MM_THROTTLE", std::string(1, throttle));
        }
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

    // In these columns the data movers exchange NoCs, so each of them becomes two kernels.
    void cross(const Words& columns) {
        const CoreCoord last = cores.bounding_box().end_coord;
        std::vector<CoreRange> usual, crossed;
        for (size_t x = 0; x <= last.x; ++x) {
            const bool is_crossed = std::find(columns.begin(), columns.end(), x) != columns.end();
            (is_crossed ? crossed : usual).emplace_back(CoreCoord{x, 0}, CoreCoord{x, last.y});
        }
        for (size_t n = 0, count = descriptor.kernels.size(); n < count; ++n) {
            KernelDescriptor twin = descriptor.kernels[n];
            if (std::holds_alternative<ComputeConfigDescriptor>(twin.config)) continue;
            const bool reads = std::holds_alternative<ReaderConfigDescriptor>(twin.config);
            twin.core_ranges = CoreRangeSet(crossed);
            twin.config = DataMovementConfigDescriptor{
                .processor = reads ? DataMovementProcessor::RISCV_1 : DataMovementProcessor::RISCV_0,
                .noc = reads ? NOC::NOC_1 : NOC::NOC_0};
            descriptor.kernels[n].core_ranges = CoreRangeSet(usual);
            descriptor.kernels.push_back(std::move(twin));
        }
    }

    // The buffers start at the bottom of L1, and must end below its lowest tensor.
    ProgramDescriptor finish() {
        uint64_t end = device.allocator()->get_base_allocator_addr(HalMemType::L1);
        for (const CBDescriptor& each : descriptor.cbs) end += each.buffer ? 0 : each.total_size;
        require(
            end <= device.lowest_occupied_compute_l1_address().value_or(end),
            "the tensors in L1 leave no room for the buffers: hold each temporary only during its programs, "
            "or compile with a smaller --l1-budget");
        return std::move(descriptor);
    }

private:
    const IDevice& device;
    char throttle;
    ProgramDescriptor descriptor;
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
