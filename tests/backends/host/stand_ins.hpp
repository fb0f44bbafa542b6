// As much of tt-metal and ttnn as a generated descriptor function uses, so that it can run with no device.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace tt {

enum class ARCH { WORMHOLE_B0, BLACKHOLE };
enum class DataFormat { Float16_b, Float32, Bfp8_b, Bfp4_b, Int32 };

namespace tt_metal {

enum class BufferType { DRAM, L1 };
enum class TensorMemoryLayout { INTERLEAVED, HEIGHT_SHARDED, BLOCK_SHARDED };
enum class ShardOrientation { ROW_MAJOR, COL_MAJOR };
enum class Layout { ROW_MAJOR, TILE };
enum class MathFidelity { LoFi, HiFi2, HiFi3, HiFi4 };
enum class UnpackToDestMode { Default, UnpackToDestFp32 };

struct CoreCoord { size_t x, y; };
struct CoreRange { CoreRange(CoreCoord start = {}, CoreCoord end = {}) : start(start), end(end) {} CoreCoord start, end; };
struct CoreRangeSet : CoreRange {
    CoreRangeSet(CoreCoord start = {}, CoreCoord end = {}) : CoreRange(start, end) {}
    CoreRangeSet(CoreRange range) : CoreRange(range) {}
    CoreRangeSet(const std::vector<CoreRange>& parts) : CoreRange(parts.front().start, parts.back().end), parts(parts) {}
    struct Box { CoreCoord end_coord; };
    Box bounding_box() const { return {end}; }
    std::vector<CoreRange> parts;
};

enum class HalMemType { L1 };
struct Allocator { uint64_t get_base_allocator_addr(HalMemType) const { return 100000; } };

struct IDevice {
    ARCH kind = ARCH::BLACKHOLE;
    CoreCoord grid{8, 8};
    std::optional<uint64_t> lowest;
    Allocator banks;
    const Allocator* allocator() const { return &banks; }
    std::optional<uint64_t> lowest_occupied_compute_l1_address() const { return lowest; }
    ARCH arch() const { return kind; }
    CoreCoord compute_with_storage_grid_size() const { return grid; }
    CoreCoord worker_core_from_logical_core(CoreCoord core) const { return {core.x + 100, core.y + 200}; }
};

inline std::vector<CoreCoord> corerange_to_cores(CoreRangeSet range, std::optional<uint32_t>, bool by_rows) {
    std::vector<CoreCoord> cores;
    const size_t width = range.end.x - range.start.x + 1, height = range.end.y - range.start.y + 1;
    for (size_t n = 0; n < width * height; ++n) {
        cores.push_back({range.start.x + (by_rows ? n % width : n / height), range.start.y + (by_rows ? n / width : n % height)});
    }
    return cores;
}

struct ShardSpecBuffer {
    CoreRangeSet cores;
    std::array<uint32_t, 2> sizes{};
    ShardOrientation order = ShardOrientation::ROW_MAJOR;
    CoreRangeSet grid() const { return cores; }
    std::array<uint32_t, 2> shape() const { return sizes; }
    ShardOrientation orientation() const { return order; }
};

struct Buffer {
    uint32_t start, page_bytes = 2048;
    BufferType place = BufferType::DRAM;
    TensorMemoryLayout dealing = TensorMemoryLayout::INTERLEAVED;
    ShardSpecBuffer shards{};
    ShardSpecBuffer shard_spec() const { return shards; }
    uint32_t address() const { return start; }
    uint64_t aligned_size_per_bank() const { return 1000; }
    uint32_t page_size() const { return page_bytes; }
    BufferType buffer_type() const { return place; }
    TensorMemoryLayout buffer_layout() const { return dealing; }
};

// Its one word is the address plus 1, which tells whose it is.
struct TensorAccessorArgs {
    const Buffer& buffer;
    explicit TensorAccessorArgs(const Buffer& buffer) : buffer(buffer) {}
    void append_to(std::vector<uint32_t>& words) const { words.push_back(buffer.address() + 1); }
};

struct DataType { DataFormat format; };
inline DataFormat datatype_to_dataformat_converter(DataType type) { return type.format; }

struct Tile {
    bool transposed = false;
    bool get_transpose_of_faces() const { return transposed; }
    bool get_transpose_within_face() const { return transposed; }
};
struct TensorSpec { Tile own; Tile tile() const { return own; } };

struct Tensor {
    Buffer memory;
    std::vector<uint32_t> shape, padded;
    Layout order = Layout::TILE;
    DataFormat format = DataFormat::Float16_b;
    TensorSpec spec{};
    const TensorSpec& tensor_spec() const { return spec; }
    const Buffer* buffer() const { return &memory; }
    const std::vector<uint32_t>& logical_shape() const { return shape; }
    const std::vector<uint32_t>& padded_shape() const { return padded; }
    Layout layout() const { return order; }
    DataType dtype() const { return {format}; }
};

struct CBFormatDescriptor { uint8_t buffer_index; DataFormat data_format; uint32_t page_size; };
struct CBDescriptor { uint32_t total_size; CoreRangeSet core_ranges; std::vector<CBFormatDescriptor> format_descriptors; Buffer* buffer = nullptr; };
struct SemaphoreDescriptor { uint32_t id; CoreRangeSet core_ranges; };
struct ReaderConfigDescriptor {};
struct WriterConfigDescriptor {};
enum class DataMovementProcessor { RISCV_0, RISCV_1 };
enum NOC { NOC_0, NOC_1 };
struct DataMovementConfigDescriptor { DataMovementProcessor processor; NOC noc; };
struct ComputeConfigDescriptor {
    MathFidelity math_fidelity;
    bool fp32_dest_acc_en;
    std::vector<UnpackToDestMode> unpack_to_dest_mode;
};

struct KernelDescriptor {
    using ConfigDescriptor = std::variant<ReaderConfigDescriptor, WriterConfigDescriptor, ComputeConfigDescriptor, DataMovementConfigDescriptor>;
    std::string kernel_source;
    CoreRangeSet core_ranges;
    std::vector<std::pair<std::string, std::string>> defines;
    std::vector<uint32_t> compile_time_args, common_runtime_args;
    ConfigDescriptor config;
};

struct ProgramDescriptor {
    std::vector<KernelDescriptor> kernels;
    std::vector<SemaphoreDescriptor> semaphores;
    std::vector<CBDescriptor> cbs;
};

}  // namespace tt_metal
}  // namespace tt
